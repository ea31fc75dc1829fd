"""Alerts on lifelike streams and on real data. `tests.support.lifelike` describes the streams."""

import dataclasses
import os
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.alerts_independent import RELEASED_DELAYS
from benchmarks.alerts_peers import Chunked, evidently, nannyml
from benchmarks.alerts_tables import header, row
from monitor.core.monitor import Monitor
from monitor.events import SECOND
from tests.support import alert_runs, small_samples
from tests.support.alert_runs import count_incidents, fired, monitor_for, pages
from tests.support.lifelike import DAY, HOUR, WEEK, Lifelike
from tests.support.streams import Stream, settings

FIRST_SEED = 1000  # the rule was tuned on lower ones
PREVALENCES = (0.01, 0.1, 0.5)
STREAMS = {
    "Independent": {"kind": "independent"},
    "Quiet weekends": {"kind": "quiet weekends"},
    "Random days": {"kind": "random days"},
    "Weekend mix": {"kind": "weekend mix"},
    "Weekend mix, with segment_by": {"kind": "weekend mix", "has_segments": True},
    "Hard nights": {"kind": "hard nights"},
    "Bursts, with fields.entity": {"kind": "bursts", "has_entities": True},
}
WITHOUT_ENTITY = {"Bursts, without it": {"kind": "bursts"}}

# By events a second: the prevalence of each run, and its days after the first week.
RUNS = {
    0.01: (PREVALENCES * 4, 90),
    0.1: (PREVALENCES * 2, 90),
    1: (PREVALENCES, 90),
    10: ((0.1,), 21),
}
FAST_RUNS = {100: ((0.1,), 14)}


def healthy_run(stream, days):
    monitor = monitor_for(stream)
    chunked = Chunked(stream.rate * WEEK)
    alerts = []
    while stream.elapsed < WEEK + days * DAY:
        seconds = min(round(100 / stream.rate) * HOUR, WEEK + days * DAY - stream.elapsed)
        events = stream.take(seconds)
        alerts += fired(monitor.add(events))
        chunked.add(events)
    end = (stream.start + WEEK) * SECOND
    alerts = [alert for alert in alerts if alert.fired_at > end]
    return Counter(
        days=days,
        incidents=count_incidents([alert.fired_at for alert in alerts if alert.pages]),
        drift=sum(alert.is_drift for alert in alerts),
        warnings=sum(not alert.pages and not alert.is_drift for alert in alerts),
        nannyml=count_incidents(chunked.alert_times(nannyml, end)),
        evidently=count_incidents(chunked.alert_times(evidently, end)),
    )


def healthy(runs=RUNS, streams=STREAMS | WITHOUT_ENTITY):
    header(
        "False incidents after the first week (target: 1 in 90 days, and 1 drift warning a month)",
        "Stream",
        *(f"{rate:g}/s, {len(ps) * days:,} days" for rate, (ps, days) in runs.items()),
        "In 90 days",
        "NannyML's rule",
        "Evidently's rule",
        "Drift warnings a month",
        "Other warnings a month",
    )
    overall = Counter()
    for name, keys in streams.items():
        by_rate = []
        for rate, (prevalences, days) in runs.items():
            first = FIRST_SEED + round(1000 * rate)
            made = (
                Lifelike(seed=n, rate=rate, prevalence=p, **keys)
                for n, p in enumerate(prevalences, first)
            )
            by_rate.append(sum((healthy_run(stream, days) for stream in made), Counter()))
        total = sum(by_rate, Counter())
        row(
            name,
            *(found["incidents"] for found in by_rate),
            *(
                f"{90 * total[key] / total['days']:.2f}"
                for key in ("incidents", "nannyml", "evidently")
            ),
            *(f"{30 * total[key] / total['days']:.2f}" for key in ("drift", "warnings")),
        )
        overall += total if name in STREAMS else Counter()
    print(
        f"\nOver {overall['days']:,} days, not counting bursts without the field: "
        f"{overall['incidents']} incidents, against {overall['nannyml']} for NannyML's rule "
        f"(target: 10 times fewer) and {overall['evidently']} for Evidently's."
    )


def fast():
    names = "Quiet weekends", "Weekend mix", "Hard nights"
    healthy(FAST_RUNS, {name: STREAMS[name] for name in names})


def delays():
    """Drops that begin every 5 hours of the second and third weeks, at one event a second."""
    header(
        "Median delay of a drop of 0.05, as a multiple of that on independent events "
        "(target: 2), at 1% / 10% / 50% positives",
        "Stream",
        "Weekdays",
        "Weekends",
    )
    for name, keys in STREAMS.items():
        ratios = {False: [], True: []}
        for prevalence, usual in zip(PREVALENCES, RELEASED_DELAYS[0.05], strict=True):
            found = {False: [], True: []}
            for seed in range(FIRST_SEED, FIRST_SEED + 3):
                stream = Lifelike(seed=seed, prevalence=prevalence, **keys)
                monitor = monitor_for(stream)
                monitor.add(stream.take(WEEK))
                while stream.elapsed < 3 * WEEK:
                    delay = alert_runs.delay_of_drop(monitor, stream, 0.05)
                    found[bool(stream.is_weekend(stream.now))].append(delay)
                    monitor.add(stream.take(5 * HOUR))
            for is_weekend, waits in found.items():
                ratios[is_weekend].append(f"{np.median(waits) / usual:.1f}")
        row(name, " / ".join(ratios[False]), " / ".join(ratios[True]))


def decay():
    rates = 0.01, 0.1, 1
    header(
        "Days until a decay of 0.001 a day pages, from the start / from day 21 (worst of 3 runs)",
        "Stream",
        *(f"{rate:g}/s" for rate in rates),
    )

    def days_to_page(keys, rate, seed, onset):
        stream = Lifelike(seed=seed, rate=rate, **keys)
        monitor = monitor_for(stream)
        while stream.elapsed < (onset + 200) * DAY:
            changes = monitor.add(stream.take(WEEK, lambda day: np.maximum(day - onset, 0) / 1000))
            days = [(alert.fired_at / SECOND - stream.start) / DAY for alert in pages(changes)]
            if later := [day - onset for day in days if day > max(onset, 8)]:
                return later[0]
        return np.inf

    for name, keys in STREAMS.items():
        seeds = range(FIRST_SEED, FIRST_SEED + 3)
        worst = [
            [max(days_to_page(keys, rate, seed, onset) for seed in seeds) for onset in (0, 21)]
            for rate in rates
        ]
        row(name, *(f"{first:.0f} / {second:.0f}" for first, second in worst))


def endings():
    header(
        "Events until an AUC alert fires, and until it ends after the fix (median and worst of 41)",
        "Incident",
        "Fires",
        "Ends",
    )
    cases = [
        ("0.85 to 0.80 for a day", 1, 0.1, 0.85, 0.80, 4 * DAY, DAY),
        ("0.85 to 0.80, fixed as it fires", 1, 0.1, 0.85, 0.80, 4 * DAY, 0),
        ("0.85 to 0.75 for a day", 1, 0.1, 0.85, 0.75, 4 * DAY, DAY),
        (
            "0.965 to 0.87 for a week, 0.3% positives, 0.1/s",
            0.1,
            0.003,
            0.965,
            0.87,
            4 * WEEK,
            WEEK,
        ),
    ]
    for name, *case in cases:
        found = [_incident(seed, *case) for seed in range(FIRST_SEED, FIRST_SEED + 41)]
        row(name, *(f"{np.median(w):,.0f} and {max(w):,}" for w in zip(*found, strict=True)))


def _incident(seed, rate, prevalence, healthy_auc, bad_auc, before, lasting):
    stream = Stream(seed, rate, prevalence)
    monitor = Monitor(settings(windows=["1h"], alerts={"metrics": ["roc_auc"]}))
    monitor.add(stream.take(round(before * rate), healthy_auc))
    fires = alert_runs.events_until(
        monitor, lambda: stream.take(500, bad_auc), alert_runs.is_new_page
    )
    if (rest := round(lasting * rate) - fires) > 0:
        monitor.add(stream.take(rest, bad_auc))
    ends = alert_runs.events_until(
        monitor, lambda: stream.take(2000, healthy_auc), lambda alert: alert.pages and alert.ending
    )
    return fires, ends


def weights():
    header(
        "Healthy streams with log-normal weights (deviation 2)", "Days", "Drift warnings", "Pages"
    )
    alerts = []
    for seed in range(FIRST_SEED, FIRST_SEED + 6):
        stream = Lifelike("independent", seed, rate=0.3)
        events = stream.take(60 * DAY)
        events = dataclasses.replace(events, weight=stream.random.lognormal(0, 2, len(events)))
        alerts += fired(monitor_for(stream).add(events))
    row(6 * 60, sum(alert.is_drift for alert in alerts), sum(alert.pages for alert in alerts))


def real():
    if "SCOREWATCH_REFERENCE_DIR" not in os.environ:
        print("\nThe real data is left out, as SCOREWATCH_REFERENCE_DIR is not set.")
        return
    folder = Path(os.environ["SCOREWATCH_REFERENCE_DIR"], "data")
    header(
        "Real data (target for flights: 2 incidents and 12 warnings)",
        "File",
        "Incidents",
        "Warnings",
        "Against itself as the baseline",
    )
    for name in "flights.parquet", "elec2.csv", "noaa_weather.csv":
        events = alert_runs.read_events(folder / name)
        alerts = fired(Monitor(settings()).add(events))
        row(
            name,
            count_incidents([alert.fired_at for alert in alerts if alert.pages]),
            sum(not alert.pages for alert in alerts),
            len(fired(alert_runs.monitor_with_file(folder / name).add(events))),
        )
    flights = alert_runs.read_events(folder / "flights.parquet")
    chunked = Chunked(len(flights) / 52)
    chunked.add(flights)
    times = chunked.alert_times(nannyml, flights.time[0] + WEEK * SECOND)
    print(f"\nNannyML's rule, with a week of reference: {count_incidents(times)} on flights.")
    days = np.array(list(alert_runs.days_to_find_planted_drop(flights, range(16, 340, 6))))
    print(
        f"A planted drop of 0.10 in flights is found within a week from {(days <= 7).sum()} of "
        f"{len(days)} starting days. The median is {np.median(days):.1f} days, "
        f"and the worst {days.max():.1f}."
    )


def few():
    sizes = 2, 3, 5, 10, 15, 20
    header(
        "With few positives and 120 negatives, at the worst of AUC 0.7, 0.88 and 0.97 (target: 7%)",
        "Positives",
        "Intervals that miss",
        "Equal models called different",
    )
    random = np.random.default_rng(FIRST_SEED)
    for positives in sizes:
        cells = [
            max(
                max(measure(random, trials, positives, 120, auc).values())
                for auc in (0.7, 0.88, 0.97)
            )
            for measure, trials in [
                (small_samples.misses, 4000),
                (small_samples.false_verdicts, 1500),
            ]
        ]
        row(positives, *(f"{share:.1%}" for share in cells))
