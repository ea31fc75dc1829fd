"""What a config must satisfy beyond its types."""

import math
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import asdict

from monitor.config.paths import path_problems, spreads
from monitor.config.schema import Config
from monitor.errors import InputError, unknown
from monitor.normal_forms import label_text
from monitor.settings import MAX_COUNT_WINDOW, Conditions, LabelSettings, MonitorSettings
from monitor.stats.metrics import ALERTABLE, DRIFT_SIGNALS, METRICS

MAX_WINDOWS = 16
MAX_HELD_EVENTS = 200_000_000  # in one monitor's count windows, over all its segments
# The other labels of a segment's series, and those that Prometheus sets or the alert rules go by.
RESERVED_LABELS = {"monitor", "window", "outcome", "metric", "le", "quantile"}
RESERVED_LABELS |= {"job", "instance", "namespace", "pod", "alertname", "alertstate", "severity"}

ConfigProblem = tuple[str, str]  # a key, and what is wrong with it


def check_monitors(monitors: Sequence[MonitorSettings]) -> None:
    if not monitors:
        raise InputError("monitors: list at least one")
    for i, monitor in enumerate(monitors):
        for key, problem in _problems(monitor, monitors[:i]):
            raise InputError(f"monitors[{i}].{key}: {problem}")


def check_server(config: Config) -> None:
    split_address(config.listen)
    if not config.kafka.bootstrap_servers:
        raise InputError("kafka.bootstrap_servers: list at least one")
    http = config.http
    if bool(http.cert_file) != bool(http.key_file):
        raise InputError("http: TLS needs both cert_file and key_file")
    if bool(http.username) != bool(http.password):
        raise InputError("http: basic auth needs both username and password")


def split_address(listen: str) -> tuple[str, int]:
    host, colon, port = listen.rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise InputError(f"listen: {listen!r} is not HOST:PORT, such as 127.0.0.1:8947")
    return host.strip("[]") if colon else "127.0.0.1", int(port)


def _problems(
    monitor: MonitorSettings, earlier: Sequence[MonitorSettings]
) -> Iterator[ConfigProblem]:
    if not monitor.name.isprintable() or len(monitor.name) > 100:
        yield "name", "use at most 100 printable characters"
    for other in earlier:
        if other.name == monitor.name:
            yield "name", f"{monitor.name!r} is used twice"
    if not math.isfinite(monitor.threshold):
        yield "threshold", "must be a finite number"
    if monitor.negative_label is not None:
        if monitor.positive_label is None:
            yield "negative_label", "needs positive_label too"
        elif label_text(monitor.negative_label) == label_text(monitor.positive_label):
            yield "negative_label", "is the same as positive_label"
    for key, path in _event_paths(monitor):
        yield from ((key, problem) for problem in path_problems(path))
        if spreads(path) and not spreads(monitor.fields.score):
            yield (
                key,
                f"{path!r} has a value for each item, so fields.score needs a * too",
            )
    yield from _condition_problems("where", monitor.where)
    for name in monitor.challengers:
        if not (name and name.isprintable()):
            yield "challengers", "a name needs one or more printable characters"
    yield from _default_problems(monitor)
    yield from _window_problems(monitor)
    yield from _segment_problems(monitor)
    yield from _alert_problems(monitor)
    yield from _join_problems(monitor)


def _event_paths(monitor: MonitorSettings) -> Iterator[tuple[str, str]]:
    """Each path into the monitor's own topic, after its key."""
    yield from ((f"fields.{role}", path) for role, path in asdict(monitor.fields).items() if path)
    yield from (("where", path) for path in monitor.where)
    yield from (("segment_by", path) for path in monitor.segment_by)
    yield from (("challengers", path) for path in monitor.challengers.values())


def _label_path_problems(
    monitor: MonitorSettings, labels: LabelSettings
) -> Iterator[ConfigProblem]:
    own = asdict(labels.fields) | {"id": labels.fields.id or monitor.fields.id}
    paths = [(f"labels.fields.{role}", path) for role, path in own.items() if path]
    paths += [("labels.retract", path) for path in labels.retract]
    for key, path in paths:
        yield from ((key, problem) for problem in path_problems(path))
    if labels.fields.id is None and spreads(monitor.fields.id) and not spreads(own["label"]):
        yield "labels.fields.id", "set it, as fields.id is a list and labels.fields.label is not"
    if spreads(own["label"]) and spreads(monitor.fields.id) and not spreads(own["id"]):
        yield "labels.fields.id", "each prediction has an id of its own, so this needs a * too"
    if labels.retract and spreads(own["label"]) and not spreads(own["id"]):
        yield "labels.retract", "it withdraws one id's label, so each label needs an id of its own"
    yield from _condition_problems("labels.retract", labels.retract)


def _condition_problems(key: str, conditions: Conditions) -> Iterator[ConfigProblem]:
    for path, allowed in conditions.items():
        if allowed == ():
            yield f"{key}.{path}", "an empty list matches no event"


def _default_problems(monitor: MonitorSettings) -> Iterator[ConfigProblem]:
    defaults = monitor.defaults
    if defaults.score is not None and not math.isfinite(defaults.score):
        yield "defaults.score", "must be a finite number"
    if defaults.weight is not None and not monitor.fields.weight:
        yield "defaults.weight", "needs fields.weight"
    if defaults.weight is not None and not 0 <= defaults.weight < math.inf:
        yield "defaults.weight", "must be a finite number that is not negative"
    classes = [monitor.positive_label or "1", monitor.negative_label or "0"]
    is_any_known = monitor.positive_label and not monitor.negative_label
    label = defaults.label
    if label and not is_any_known and label_text(label) not in map(label_text, classes):
        yield "defaults.label", f"must be one of the classes, {classes[0]!r} or {classes[1]!r}"


def _window_problems(monitor: MonitorSettings) -> Iterator[ConfigProblem]:
    windows = monitor.windows
    if not 1 <= len(windows) <= MAX_WINDOWS:
        yield "windows", f"list from 1 to {MAX_WINDOWS}"
    if len({(w.events, w.duration) for w in windows}) < len(windows):
        yield "windows", "two of them have the same length"
    longest = max(w.events for w in windows)
    if longest > MAX_COUNT_WINDOW:
        yield "windows", f"a count window holds at most {MAX_COUNT_WINDOW:,} events; use a duration"
    if monitor.segment_by and longest * monitor.max_segments > MAX_HELD_EVENTS:
        yield "windows", f"a count window times max_segments may not pass {MAX_HELD_EVENTS:,}"


def _segment_problems(monitor: MonitorSettings) -> Iterator[ConfigProblem]:
    labels = monitor.segment_labels
    for label in labels:
        if label in RESERVED_LABELS or label.startswith("__"):
            yield "segment_by", f"{label!r} is a reserved label name in Prometheus or scorewatch"
        if labels.count(label) > 1:
            yield "segment_by", f"two fields give the label name {label!r}"
    yield from _unknown_metrics("segment_metrics", monitor.segment_metrics, list(METRICS))


def _alert_problems(monitor: MonitorSettings) -> Iterator[ConfigProblem]:
    alerts = monitor.alerts
    baseline = monitor.baseline
    yield from _unknown_metrics("alerts.metrics", alerts.metrics, ALERTABLE)
    yield from _unknown_metrics("alerts.floor", alerts.floor, ALERTABLE)
    tunable = list(dict.fromkeys([*ALERTABLE, *DRIFT_SIGNALS]))
    yield from _unknown_metrics("alerts.min_drop", alerts.min_drop, tunable)
    yield from _unknown_metrics("baseline.values", baseline.values, list(METRICS))
    for name in alerts.min_drop:
        if name not in monitor.alert_metrics and name not in DRIFT_SIGNALS:
            yield "alerts.min_drop", f"{name!r} has no alert: add it to alerts.metrics"
    for name in alerts.floor:
        if not METRICS[name].better:
            yield "alerts.floor", f"{name!r} has no better and worse side, so it takes no floor"
    for name, value in baseline.values.items():
        if not (-1 if name == "mcc" else 0) <= value <= 1:
            yield f"baseline.values.{name}", "must be a fraction from 0 to 1"
    if baseline.file and baseline.learn:
        yield "baseline", "give learn or file, not both"
    for key in ("false_alarm_every", "no_data_after"):
        if getattr(alerts, key) == 0:
            yield f"alerts.{key}", "must be longer than zero"


def _join_problems(monitor: MonitorSettings) -> Iterator[ConfigProblem]:
    if labels := monitor.labels:
        if labels.wait == 0:
            yield "labels.wait", "must be longer than zero"
        if (labels.mature_after or 0) > labels.wait:
            yield "labels.mature_after", "may not be longer than labels.wait"
        yield from _label_path_problems(monitor, labels)
    if monitor.challengers and not any(window.events for window in monitor.windows):
        yield "challengers", "they are compared over count windows: add one, such as 10000"
    if monitor.compare and (len(monitor.segment_by) != 1 or len(set(monitor.compare)) < 2):
        yield "compare", "list two or more values of the one field in segment_by, the control first"
    if len(set(monitor.compare)) < len(monitor.compare):
        yield "compare", "a value is listed twice"


def _unknown_metrics(key: str, names: Iterable[str], valid: list[str]) -> Iterator[ConfigProblem]:
    for name in names:
        if name in METRICS and name not in valid:
            yield key, f"{name!r} cannot have an alert, as its sampling noise is not modelled"
        elif name not in valid:
            yield key, unknown("metric", name, valid)
