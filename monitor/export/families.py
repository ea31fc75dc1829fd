"""Building Prometheus metric families, sample by sample."""

import math
from collections.abc import Iterable

from prometheus_client.metrics_core import Metric as Family

LabelSet = dict[str, str]


class Families:
    """Metric families in the order first used. An undefined value is left out."""

    def __init__(self) -> None:
        self.by_name: dict[str, Family] = {}

    def gauge(self, name: str, help: str, labels: LabelSet, value: float | None) -> None:
        self.gauges(name, help, [(labels, math.nan if value is None else value)])

    def gauges(self, name: str, help: str, samples: Iterable[tuple[LabelSet, float]]) -> None:
        for labels, value in samples:
            if not math.isnan(value):
                family = self.family(name, help, "gauge")
                family.add_sample(family.name, labels, float(value))

    def counter(self, name: str, help: str, labels: LabelSet, value: float) -> None:
        family = self.family(name, help, "counter")
        family.add_sample(f"{family.name}_total", labels, value)

    def family(self, name: str, help: str, kind: str) -> Family:
        if name not in self.by_name:
            self.by_name[name] = Family(f"scorewatch_{name}", help, kind)
        return self.by_name[name]
