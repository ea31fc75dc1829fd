"""What a user can say about one monitor. Field names are the config file's keys."""

import re
from typing import Annotated, Any, Literal, Self, TypeAlias

from msgspec import Meta, Struct, field

from monitor.events import DAY, HOUR, SECOND

MAX_COUNT_WINDOW = 10_000_000
MAX_SEGMENTS = 10_000
MAX_DURATION = 3650 * DAY

UNITS = {"s": SECOND, "m": 60 * SECOND, "h": HOUR, "d": DAY, "w": 7 * DAY, "y": 365 * DAY}

Text = Annotated[str, Meta(min_length=1)]
Topic = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
Format = Literal["json", "avro", "protobuf"]
Conditions: TypeAlias = dict[str, str | tuple[str, ...]]  # by path: the value, or any of several

# A step of a path that stands for several items of a list: * or a slice with a positive step.
SPREAD_STEP = re.compile(r"\*|(-?\d{1,9})?:(-?\d{1,9})?(:([1-9]\d{0,8})?)?")


class Duration(int):
    """Microseconds, written like 90s, 15m, 1.5h, 1h30m or 7d."""

    @classmethod
    def parse(cls, text: str) -> Self:
        part = r"(\d+(?:\.\d+)?) ?([smhdwy])"
        if not re.fullmatch(f"(?:{part})+", text):
            raise ValueError(f"{text!r} is not a duration such as 90s, 15m, 1h or 7d")
        length = sum(float(number) * UNITS[unit] for number, unit in re.findall(part, text))
        if length > MAX_DURATION:
            raise ValueError(f"{text!r} is longer than the limit of 10y")
        return cls(round(length))


def format_duration(duration: int) -> str:
    """Rounded up, in the largest unit that it holds at least twice."""
    unit = next((unit for unit in "dhm" if duration >= 2 * UNITS[unit]), "s")
    return f"{-(-duration // UNITS[unit])}{unit}"


class Span(str):
    """An amount of data as the user typed it: a number of events, or a duration."""

    events: int  # 0 for a duration
    duration: int  # 0 for a number of events

    @classmethod
    def parse(cls, text: str) -> Self:
        span = cls(text)
        if re.fullmatch(r"\d+(_\d+)*", text):
            span.events = int(text)
            span.duration = 0
        elif text[-1:] in UNITS:
            span.events = 0
            span.duration = int(Duration.parse(text))
        else:
            raise ValueError(f"{text!r} is neither a number of events nor a duration such as 1h")
        if span.events < 1 and span.duration < SECOND:
            raise ValueError(f"{text!r} is less than one event or one second")
        return span


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A mapping in the config file."""


class Fields(Section, frozen=True):
    score: Text = "score"
    label: Text = "label"
    timestamp: Text | None = None
    weight: Text | None = None
    id: Text | None = None  # with a label join, left out means the record's key
    entity: Text | None = None  # events of one entity are not independent evidence
    version: Text | None = None  # which model scored the event
    score_of: Text | None = None  # the class that the score is the probability of, if that varies


class Defaults(Section, frozen=True):
    """What a field means when it is absent."""

    score: float | None = None
    label: Text | None = None
    weight: float | None = None


class BaselineSettings(Section, frozen=True):
    learn: Span | None = None
    file: Text | None = None
    values: dict[str, float] = {}
    id: str = ""


class AlertSettings(Section, frozen=True):
    metrics: tuple[str, ...] = ("roc_auc", "precision", "recall")
    min_drop: dict[str, Annotated[float, Meta(ge=0, lt=1)]] = {}
    floor: dict[str, Annotated[float, Meta(ge=0, le=1)]] = {}
    false_alarm_every: Duration = Duration(90 * DAY)
    no_data_after: Duration | None = None  # left out: an hour, or more for a sparse stream


class SchemaFile(Section, frozen=True):
    """A local Avro or Protobuf schema."""

    file: Text
    message: Text | None = None  # Protobuf: which message, if the file has several


class LabelFields(Section, frozen=True):
    id: Text | None = None  # left out: as for the predictions
    label: Text = "label"
    timestamp: Text | None = None


class LabelSettings(Section, frozen=True):
    topic: Topic
    wait: Duration
    format: Format | None = None  # left out: the monitor's
    schema: SchemaFile | None = None
    fields: LabelFields = field(default_factory=LabelFields)
    mature_after: Duration | None = None  # left out: `wait`
    missing: Literal["ignore", "negative"] = "ignore"
    retract: Conditions = {}  # the records that withdraw their id's label


class MonitorSettings(Section, frozen=True):
    name: Text
    topic: Topic
    format: Format = "json"
    schema: SchemaFile | None = None
    fields: Fields = field(default_factory=Fields)
    where: Conditions = {}
    positive_label: Text | None = None
    negative_label: Text | None = None
    threshold: float = 0.5
    segment_by: tuple[Text, ...] = ()
    max_segments: Annotated[int, Meta(ge=1, le=MAX_SEGMENTS)] = 200
    segment_metrics: tuple[str, ...] = ("roc_auc", "precision", "recall")
    segment_intervals: bool = False
    windows: tuple[Span, ...] = tuple(map(Span.parse, ("10000", "1h", "24h")))
    baseline: BaselineSettings = field(default_factory=BaselineSettings)
    alerts: AlertSettings = field(default_factory=AlertSettings)
    labels: LabelSettings | None = None
    challengers: dict[str, Text] = {}
    compare: tuple[Text, ...] = ()  # values of the one `segment_by` field; the first is the control
    defaults: Defaults = field(default_factory=Defaults)

    @property
    def topics(self) -> list[str]:
        return [self.topic, self.labels.topic] if self.labels else [self.topic]

    @property
    def grouping(self) -> tuple[str, ...]:
        """The fields whose values make up `Events.segment`: `segment_by`, and then the version."""
        return (*self.segment_by, self.fields.version) if self.fields.version else self.segment_by

    @property
    def reading_options(self) -> dict[str, Any]:
        """The optional settings that change what an event says, by key. None means not set."""
        return {
            "fields.score_of": self.fields.score_of,
            "defaults.score": self.defaults.score,
            "defaults.label": self.defaults.label,
            "defaults.weight": self.defaults.weight,
        }

    @property
    def alert_metrics(self) -> list[str]:
        """The metrics that have an alert, against the baseline or a floor."""
        return list(dict.fromkeys([*self.alerts.metrics, *self.alerts.floor]))

    @property
    def segment_labels(self) -> list[str]:
        """The `segment_by` fields as Prometheus label names."""
        return list(map(_label_name, self.segment_by))


def _label_name(path: str) -> str:
    """
    >>> _label_name("rows.*.user.country")
    'rows_user_country'
    """
    named = ".".join(step for step in path.split(".") if not SPREAD_STEP.fullmatch(step))
    return re.sub(r"^(?=\d)|[^A-Za-z0-9_]", "_", named or path)
