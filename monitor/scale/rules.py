"""What a config must satisfy for workers and an exporter."""

from pathlib import Path

from monitor.config.load import load_config
from monitor.config.schema import Config
from monitor.errors import InputError

_OWN_DAEMON = "run this monitor in a daemon of its own, without --role"


def load_scaled_config(path: Path) -> Config:
    config = load_config(path)
    for i, monitor in enumerate(config.monitors):
        if monitor.labels:
            raise InputError(
                f"monitors[{i}].labels: workers cannot join labels, as a prediction and its label "
                f"reach different workers. Join them upstream, or {_OWN_DAEMON}"
            )
        if monitor.challengers:
            raise InputError(
                f"monitors[{i}].challengers: a paired comparison needs each event's scores side "
                "by side, and workers send only counts. Give each score a monitor of its own, or "
                f"{_OWN_DAEMON}"
            )
        if monitor.fields.entity:
            raise InputError(
                f"monitors[{i}].fields.entity: workers send only counts, which do not say which "
                "events share an entity, so alerts would take them for independent evidence. "
                f"Leave it out, or {_OWN_DAEMON}"
            )
        if monitor.topic == config.kafka.summary_topic:
            raise InputError(
                f"monitors[{i}].topic: it is also kafka.summary_topic, which workers write to. "
                "Name another topic there"
            )
    return config


def exporter_section(monitor: str) -> str:
    """Apart from the single daemon's state, whose counts go with positions in other topics."""
    return f"exporter/{monitor}"
