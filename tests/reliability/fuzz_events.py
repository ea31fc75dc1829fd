"""Feed damaged JSON events through decoding, selection and a monitor, with bounds checks on.

Run `python -m tests.reliability.fuzz_events SECONDS [FIRST_SEED]`. The truth is what the standard
library's parser makes of each value alone. A failure names its seed.
"""

import faulthandler
import json
import math
import os
import random
import sys
import time
from collections import Counter
from datetime import UTC, datetime

from tests.kafka.fuzz_batches import mutate

START = 1_700_000_000
NOW = START + 100_000
ODD = ["null", "true", "false", "[]", "{}", "[1]", '{"a":1}', '""', '" "', '"x"', '"0.25"', "-0.0"]
ODD += ["0", "1", "2", "-1", "1.0", "200", "4294967296", "18446744073709551616", "9" * 400]
ODD += ["1e308", "-1e308", "1e999", "5e-324", "NaN", "Infinity", "-Infinity", '"nan"', '"1"']
ODD += ['"Yes"', '"\\ud800"', '"\\u0000"', '"é"', f'"{"y" * 300}"', '"2023-11-15T01:02:03Z"']
ODD += ["[" * 50 + "]" * 50, "[" * 20_000 + "]" * 20_000]
PIECES = [b"\n", b"\r\n", b" ", b"{", b"}", b"}{", b"}\n{", b'"', b"\\", b",", b":", b"[", b"{}"]
CELLS = [("tn", "fp"), ("fn", "tp")]  # by label, then by whether the score is flagged
LAYOUTS = [
    {"score": "score", "label": "label", "timestamp": "ts"},
    {"score": "out.score", "label": "label", "timestamp": "ts", "weight": "out.w"},
]


def valid(rng, fields, written_times):
    """The JSON text of each field."""
    when = START + rng.randrange(90_000)
    texts = {
        fields["score"]: repr(rng.random()),
        "label": rng.choice("0001"),
        "ts": f'"{datetime.fromtimestamp(when, UTC).isoformat()}"' if written_times else str(when),
        "country": rng.choice(['"de"', '"fr"', '"jp"']),
        "unread": '{"a": [1, "}"]}',
    }
    return texts | ({fields["weight"]: rng.choice(["1", "0.5"])} if "weight" in fields else {})


def written(texts):
    inner = [f'"{key[4:]}": {text}' for key, text in texts.items() if key.startswith("out.")]
    outer = [f'"{key}": {text}' for key, text in texts.items() if not key.startswith("out.")]
    return ("{" + ", ".join(['"out": {' + ", ".join(inner) + "}", *outer]) + "}").encode()


def damaged(rng, texts):
    value, key = written(texts), rng.choice(list(texts))
    at = rng.randrange(len(value) + 1)
    match rng.randrange(8):
        case 0 | 1 | 2:
            return written(texts | {key: rng.choice(ODD)})
        case 3:
            return written({other: text for other, text in texts.items() if other != key})
        case 4:
            return mutate(rng, value)
        case 5:
            return value[:at] + rng.choice(PIECES) + value[at:]
        case 6:
            return rng.choice([value[:at], value[at:], value + rng.choice(PIECES) + value])
    again = f', "{rng.choice(["out", key])}": {rng.choice(ODD)}}}'.encode()
    return rng.choice([b"", rng.choice(ODD).encode(), b"\0\0\0\0\7" + value, value[:-1] + again])


def parsed(value):
    """The object in a value, or None."""
    if value[:1] == b"\0" and value[5:6] == b"{":  # a Schema Registry's header
        value = value[5:]
    try:
        document = json.loads(value)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def field(document, path):
    if document.get(path) is not None:  # a key may itself hold the dots
        return document[path]
    for key in path.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def number(value):
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def outcomes(settings, values):
    """For each value a rejection reason, or (score, label, time, segment, weight); and events."""
    import numpy as np

    from monitor.decode.records import Packed, Records
    from monitor.decode.selection import select, wanted
    from monitor.decode.topic import TopicDecoder

    rows = np.arange(len(values))
    records = Records(Packed.of(values), rows < 0, None, (rows * 0).astype(np.int32), rows, rows)
    decoder = TopicDecoder("t", wanted(settings), "json", None, None)
    table = decoder.decode(records, NOW * 1_000_000)
    selection = select(settings, table)
    events, found = selection.events, []
    for reason, at in selection.rejected.items():
        decoder.explain(reason, settings, table, at).encode()  # it must be fit for a log
        found += [(row, reason) for row in at.tolist()]
    segments = [events.segment.values[code] for code in events.segment.codes.tolist()]
    weights = np.ones(len(events)) if events.weight is None else events.weight
    columns = events.score.tolist(), events.label.tolist(), events.time.tolist(), segments
    accepted = zip(*columns, weights.tolist(), strict=True)
    found += zip(rows[selection.rows].tolist(), accepted, strict=True)
    assert sorted(row for row, _ in found) == rows.tolist(), "not one outcome for each value"
    return [outcome for _, outcome in sorted(found)], events


def check_value(settings, value, outcome, is_damaged):
    document, fields = parsed(value), settings.fields
    if document is None:
        # What is in a field that nobody reads is skipped, even if it is not valid UTF-8.
        mended = parsed(value.decode(errors="replace").encode())
        assert mended is not None or outcome in ("malformed", "too_deep")
        return
    score = number(field(document, fields.score))
    if not math.isfinite(score):
        assert outcome in ("missing_score", "bad_score")
    elif is_damaged:
        assert outcome not in ("malformed", "too_deep", "missing_score", "bad_score")
        assert isinstance(outcome, str) or outcome[0] == score
        alone = outcomes(settings, [value])[0][0]
        assert outcome == alone, "its neighbours changed its meaning"
    else:
        ts, weight = document["ts"], field(document, fields.weight) if fields.weight else 1
        seconds = datetime.fromisoformat(ts).timestamp() if isinstance(ts, str) else ts
        assert outcome == (score, document["label"], seconds * 1e6, (document["country"],), weight)


def run_case(seed):
    """Returns how many values had each outcome."""
    from monitor.core.monitor import Monitor
    from monitor.stats.sums import OUTCOMES
    from tests.support import streams

    rng = random.Random(seed)
    fields, written_times = rng.choice(LAYOUTS), rng.random() < 0.3
    settings = streams.settings(fields=fields, segment_by=["country"], max_segments=5)
    monitor, tally, cells = Monitor(settings), Counter(), Counter()
    for _ in range(3):
        size = rng.choice([1, 2, 7, 63, 64, 200, 200, 200, 3000])
        hit = set(rng.choices(range(size), k=rng.choice([1, 2, 5, 40])))
        texts = [valid(rng, fields, written_times) for _ in range(size)]
        values = [damaged(rng, t) if row in hit else written(t) for row, t in enumerate(texts)]
        found, events = outcomes(settings, values)
        for row, (value, outcome) in enumerate(zip(values, found, strict=True)):
            try:
                check_value(settings, value, outcome, row in hit)
            except AssertionError as error:
                error.add_note(f"row {row} of {size}, {value[:200]!r}, gave {outcome!r}")
                raise
            tally[outcome if isinstance(outcome, str) else "accepted"] += 1
            if not isinstance(outcome, str) and outcome[1] >= 0:
                cells[CELLS[outcome[1]][outcome[0] >= settings.threshold]] += outcome[4]
        monitor.add(events)
    report = monitor.report()
    assert report.counters["events"] == tally["accepted"]
    sums = report.overall.windows["10000"].sums[0]
    assert all(math.isclose(sums[at], cells[name]) for at, name in enumerate(OUTCOMES))
    return tally


def main(seconds, seed=0):
    os.environ["NUMBA_BOUNDSCHECK"] = "1"  # such kernels are cached under other names
    tally, first, deadline = run_case(seed), seed, time.monotonic() + seconds
    while time.monotonic() < deadline:
        seed += 1
        faulthandler.dump_traceback_later(120, exit=True)  # a hang
        try:
            tally += run_case(seed)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
    print(f"{seed - first + 1:,} cases of {tally.total():,} values passed: {dict(tally)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
