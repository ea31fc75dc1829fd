"""A simulated fraud model that works, decays when fraudsters adapt, and is then retrained."""

import time
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

TOPIC = "fraud.scored"
RATE = 2000  # events a second
HISTORY_SECONDS = 15  # of healthy events that are there before the stream goes live
HEALTHY_SECONDS = 8
DECAYED_SECONDS = 120
RETRAINED_SECONDS = 120

COUNTRIES = {"US": 0.4, "DE": 0.25, "BR": 0.2, "IN": 0.15}
PREVALENCE = 0.08
# How far fraud scores above the rest, in standard deviations: AUC 0.92 when healthy.
SEPARATION = 2.0
DECAYED_SEPARATION = {"US": 1.5, "DE": 2.0, "BR": 0.2, "IN": 1.2}


def is_decayed(seconds: float) -> bool:
    """`seconds` count from when the stream went live."""
    since_first = seconds - HEALTHY_SECONDS
    return (
        since_first >= 0 and since_first % (DECAYED_SECONDS + RETRAINED_SECONDS) < DECAYED_SECONDS
    )


class FraudModel:
    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self._random = np.random.default_rng(0)
        self.decayed = False

    def send_history(self) -> None:
        now = time.time()
        self._send(now - HISTORY_SECONDS, now)
        self._producer.flush(30)

    def run(self, should_stop: Callable[[], bool]) -> None:
        started = last = time.time()
        while not should_stop():
            time.sleep(0.1)
            now = time.time()
            self.decayed = is_decayed(now - started)
            self._send(max(last, now - 5), now)  # a laptop that slept owes no burst
            last = now

    def _send(self, start: float, end: float) -> None:
        random = self._random
        size = round((end - start) * RATE)
        names = list(COUNTRIES)
        country = random.choice(len(names), size, p=list(COUNTRIES.values()))
        is_fraud = random.random(size) < PREVALENCE
        decayed = np.array([DECAYED_SEPARATION[name] for name in names])[country]
        margin = random.normal(size=size) + is_fraud * (decayed if self.decayed else SEPARATION)
        # A logistic curve, which crosses 0.5 at 1.6 standard deviations above the honest mean.
        score = 1 / (1 + np.exp(3.2 - 2 * margin))
        columns = score.round(5), is_fraud, country, np.linspace(start, end, size).round(3)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for own_score, fraud, code, ts in rows:
            event = {"score": own_score, "label": int(fraud), "country": names[code], "ts": ts}
            try:
                self._producer.produce(TOPIC, msgspec.json.encode(event))
            except BufferError:  # the broker has been away for a while; these are only examples
                break
        self._producer.poll(0)
