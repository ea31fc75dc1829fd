"""False alerts and delays on independent events, beside other tools' default rules.

Streams are binormal with AUC 0.85, one event a second unless stated. Consecutive alerting chunks
count as one alert, and only drops count; both favour the peers.
"""

import copy
import statistics

import numpy as np
from river.drift import ADWIN

from benchmarks.alerts_peers import adwin_alarms, chunk_metrics, evidently, nannyml
from benchmarks.alerts_tables import header, row
from monitor.core.monitor import Monitor
from tests.support.alert_runs import HORIZON
from tests.support.streams import Stream, settings

DAY = 86_400
PREVALENCES = (0.01, 0.1, 0.5)
DROPS = (0.02, 0.05, 0.10)
CHUNK = 5000
REFERENCE_CHUNKS = 10
HEALTHY_RUNS = 20
HEALTHY_EVENTS = 2_000_000
DELAY_RUNS = 41
MATCHED_RATE = 0.1  # false alerts per million events
BUDGETS = ("20d", "45d", "90d", "1y")

# The row "scorewatch, any metric" of `delays` at commit 06e9ef6, whose rule knew nothing of rhythms
# and traffic, by drop and prevalence. Today's may be a tenth longer at most.
RELEASED_DELAYS = {
    0.02: (HORIZON, 22_388, 6159),
    0.05: (37_388, 4555, 970),
    0.10: (9776, 1129, 420),
}


def episodes(alerting):
    return int((np.diff(alerting.astype(int), axis=0, prepend=0) == 1).sum())


def fired(changes, drift=False):
    return [
        (row, a) for row, a in changes if (a.is_drift if drift else a.pages) and a.ending is None
    ]


def healthy_streams(prevalence, segments=None):
    for seed in range(HEALTHY_RUNS):
        yield Stream(1000 + seed, prevalence=prevalence).take(HEALTHY_EVENTS, segments=segments)


def healthy():
    millions = HEALTHY_RUNS * HEALTHY_EVENTS / 1e6
    counts = {}
    for prevalence in PREVALENCES:
        for events in healthy_streams(prevalence, segments=50):
            changes, chunks = Monitor(settings()).add(events), chunk_metrics(events, CHUNK)
            found = {
                "scorewatch": len(fired(changes)),
                "scorewatch, 50 segments": len(
                    fired(Monitor(settings(segment_by=["s"])).add(events))
                ),
                "scorewatch's drift warnings": len(fired(changes, drift=True)),
                "NannyML's rule": episodes(nannyml(chunks, REFERENCE_CHUNKS)),
                "Evidently's rule": episodes(evidently(chunks, REFERENCE_CHUNKS)),
                "River's ADWIN": sum(1 for _ in adwin_alarms(ADWIN(), events)),
            }
            for name, count in found.items():
                counts.setdefault(name, dict.fromkeys(PREVALENCES, 0))[prevalence] += count
    title = f"False alerts per million events on AUC, precision and recall ({millions:.0f}M a cell)"
    header(title, "Rule", *(f"{p:.0%} positives" for p in PREVALENCES))
    for name, by_prevalence in counts.items():
        row(name, *(f"{count / millions:.3f}" for count in by_prevalence.values()))


def matched_settings(prevalence):
    """For each rule on AUC alone, the keenest setting with false alerts within MATCHED_RATE."""
    allowed, chunks = MATCHED_RATE * HEALTHY_RUNS * HEALTHY_EVENTS / 1e6, []
    own = dict.fromkeys(BUDGETS, 0)
    for events in healthy_streams(prevalence):
        chunks.append(chunk_metrics(events, CHUNK)[:, :1])
        for budget in BUDGETS:
            own[budget] += len(fired(auc_monitor(budget).add(events)))
    widths = np.arange(3, 10, 0.02)
    width = next(
        w
        for w in widths
        if sum(episodes(nannyml(c, REFERENCE_CHUNKS, w)) for c in chunks) <= allowed
    )
    return width, next(budget for budget in BUDGETS if own[budget] <= allowed)


def auc_monitor(budget):
    return Monitor(settings(alerts={"metrics": ["roc_auc"], "false_alarm_every": budget}))


def first(rows):
    return min(next(iter(rows), HORIZON) + 1, HORIZON)


def delays_of_one_run(prevalence, seed, deviations, budget):
    """By rule and drop: events from the drop, after four healthy days, to the first alert."""
    stream = Stream(seed, prevalence=prevalence)
    before = stream.take(4 * DAY + int(stream.random.integers(CHUNK * 4)))
    monitors, detector = [Monitor(settings()), auc_monitor(budget)], ADWIN()
    for monitor in monitors:
        monitor.add(before)
    for _ in adwin_alarms(detector, before):
        pass
    for drop in DROPS:
        after = copy.deepcopy(stream).take(HORIZON, 0.85 - drop)
        chunks = chunk_metrics(type(after).concat([before, after]), CHUNK)
        ends = (np.arange(REFERENCE_CHUNKS, len(chunks)) + 1) * CHUNK - len(before) - 1
        default, auc_only = (fired(copy.deepcopy(m).add(after)) for m in monitors)
        found = {
            "scorewatch, any metric": (row for row, _ in default),
            "scorewatch, its AUC alert": (row for row, a in default if a.metric == "roc_auc"),
            "NannyML's rule, any metric": ends[
                nannyml(chunks, REFERENCE_CHUNKS).any(1) & (ends >= 0)
            ],
            "Evidently's rule, any metric": ends[
                evidently(chunks, REFERENCE_CHUNKS).any(1) & (ends >= 0)
            ],
            "River's ADWIN": adwin_alarms(copy.deepcopy(detector), after),
            "matched: scorewatch on AUC": (row for row, _ in auc_only),
            "matched: NannyML on AUC": ends[
                nannyml(chunks, REFERENCE_CHUNKS, deviations)[:, 0] & (ends >= 0)
            ],
        }
        yield from ((name, drop, first(rows)) for name, rows in found.items())


def delays():
    found, notes = {}, []
    for prevalence in PREVALENCES:
        deviations, budget = matched_settings(prevalence)
        notes.append(f"{prevalence:.0%}: {deviations:.2f} deviations, false_alarm_every {budget}")
        for seed in range(DELAY_RUNS):
            for name, drop, delay in delays_of_one_run(prevalence, seed, deviations, budget):
                found.setdefault(name, {}).setdefault((drop, prevalence), []).append(delay)
    medians = {n: {c: statistics.median(d) for c, d in cells.items()} for n, cells in found.items()}
    title = "Median delay in thousands of events, at 1% / 10% / 50% positives"
    header(title, "Rule", *(f"AUC drop {drop:.2f}" for drop in DROPS))
    for name, cells in medians.items():
        shown = {c: f"{d / 1000:.1f}" if d < HORIZON else "over 200" for c, d in cells.items()}
        row(name, *(" / ".join(shown[drop, p] for p in PREVALENCES) for drop in DROPS))
    own = medians["scorewatch, any metric"]
    growth = (
        " / ".join(
            f"{own[drop, p] / was:.2f}"
            for p, was in zip(PREVALENCES, RELEASED_DELAYS[drop], strict=True)
        )
        for drop in DROPS
    )
    row("scorewatch, as a multiple of 06e9ef6 (target: 1.1)", *growth)
    ours, theirs = medians["matched: scorewatch on AUC"], medians["matched: NannyML on AUC"]
    sooner = statistics.geometric_mean(theirs[cell] / ours[cell] for cell in ours)
    print(f"\nMatched at {MATCHED_RATE} false alerts per million ({'; '.join(notes)}):")
    print(f"scorewatch is {sooner:.2f} times sooner (geometric mean).")


def day_of_swings(rate, seed, phase):
    """Alerts in a first day over which AUC swings 0.01 to either side."""
    monitor, stream, alerts = Monitor(settings()), Stream(seed, rate), 0
    seconds = min(3600, 1_000_000 // rate)
    for start in range(0, DAY, seconds):
        auc = 0.85 + 0.01 * np.cos(2 * np.pi * ((start + seconds / 2) / DAY + phase))
        alerts += len(fired(monitor.add(stream.take(seconds * rate, auc))))
    return monitor, stream, alerts


def volumes():
    header(
        "Other volumes, at 10% positives", "Stream", "Healthy", "False alerts", "Delay, drop 0.10"
    )
    false, waits = 0, []
    for seed in range(DELAY_RUNS):
        monitor, stream = Monitor(settings()), Stream(seed, 100 / DAY)
        false += len(fired(monitor.add(stream.take(100_000))))
        waits.append(first(row for row, _ in fired(monitor.add(stream.take(20_000, 0.75)))))
    days = f"{DELAY_RUNS} runs of 1,000 days"
    row("100 a day", days, false, f"{statistics.median(waits):,} events")
    for rate, runs in (1, 40), (100, 8), (10_000, 1):
        false, waits = 0, []
        for seed in range(runs):
            monitor, stream, alerts = day_of_swings(rate, seed, seed / runs)
            false += alerts
            waits.append(first(row for row, _ in fired(monitor.add(stream.take(HORIZON, 0.75)))))
        wait = f"{statistics.median(waits):,.0f} events"
        row(f"{rate:,} a second, AUC swinging", f"{runs} first days", false, wait)
