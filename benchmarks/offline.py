"""`evaluate` beside pandas plus scikit-learn, and `replay`: python -m benchmarks.offline

Each figure is of a whole process, start-up included, and is the median of the runs.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# What a user would write for the same confusion matrix, AUC and average precision.
PEER = """
import json, sys
import pandas as pd
from sklearn.metrics import average_precision_score, confusion_matrix, roc_auc_score

path, columns = sys.argv[1], ["score", "label"]
if path.endswith(".parquet"):
    frame = pd.read_parquet(path, columns=columns)
else:
    frame = pd.read_csv(path, usecols=columns, engine=sys.argv[2])
label, score = frame["label"].to_numpy(), frame["score"].to_numpy()
tn, fp, fn, tp = confusion_matrix(label, score >= 0.5).ravel().tolist()
metrics = {
    "roc_auc": roc_auc_score(label, score),
    "average_precision": average_precision_score(label, score),
}
print(json.dumps({"confusion": {"tp": tp, "fp": fp, "fn": fn, "tn": tn}, "metrics": metrics}))
"""
SCOREWATCH = [sys.executable, "-m", "monitor"]
CONFIG = "monitors: [{name: benchmark, topic: benchmark}]"
TINY, MOST_PAIRED = 100, 10_000_000


def generate(folder, sizes):
    """One event a second, AUC 0.85, 10% positives, and every score distinct."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    from tests.support.streams import Stream

    for rows in sizes:
        events = Stream(seed=rows, start=1_600_000_000).take(rows)
        columns = {"timestamp": events.time // 10**6, "score": events.score, "label": events.label}
        csv.write_csv(pa.table(columns), folder / f"{rows}.csv")
        parquet.write_table(pa.table(columns), folder / f"{rows}.parquet")
    paired = pa.table(columns | {"other": events.score[::-1].copy()})[:MOST_PAIRED]
    csv.write_csv(paired, folder / "paired.csv")


def run(command, environment=None):
    """Wall seconds, CPU seconds, peak MB, and the JSON that it printed."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - start, status
        if status:
            sys.exit(f"failed: {command}")
        output.seek(0)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        return wall, usage.ru_utime + usage.ru_stime, peak, json.load(output)


def measure(title, command, runs):
    results = [run(command) for _ in range(runs)]
    wall, cpu, peak = (statistics.median(result[i] for result in results) for i in range(3))
    print(f"{title:<58} {wall:7.2f} {cpu:7.2f} {peak:8.0f}", flush=True)
    return wall, cpu, results[0][3]


def compare(path, rows, runs):
    kind = path.suffix[1:]
    wall, cpu, ours = measure(
        f"evaluate, {rows:,} rows, {kind}", [*SCOREWATCH, "evaluate", path, "--json"], runs
    )
    for engine in ["c", "pyarrow"] if kind == "csv" else ["pyarrow"]:
        title = f"  pandas ({engine} engine) plus scikit-learn"
        peer_wall, peer_cpu, theirs = measure(
            title, [sys.executable, "-c", PEER, path, engine], runs
        )
        gap = max(abs(ours["metrics"][name] - value) for name, value in theirs["metrics"].items())
        if ours["confusion"] != theirs["confusion"] or gap > 1e-5:
            sys.exit(f"the results differ: {ours['confusion']}, {ours['metrics']}; {theirs}")
        print(
            f"    evaluate is {peer_wall / wall:.1f} times as fast, {peer_cpu / cpu:.1f} by CPU; "
            f"metrics differ by {gap:.0e}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    rows, runs = arguments.rows, arguments.runs
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Elsewhere, because a child's peak memory starts at that of the process that made it.
        maker = multiprocessing.Process(target=generate, args=(folder, [TINY, rows // 10, rows]))
        maker.start()
        maker.join()
        (folder / "config.yaml").write_text(CONFIG)
        replay = [*SCOREWATCH, "replay", "--json", "--config", folder / "config.yaml"]

        print(f"{'':<58} {'wall s':>7} {'CPU s':>7} {'peak MB':>8}")
        for size in TINY, rows // 10:
            nothing_compiled = os.environ | {"NUMBA_CACHE_DIR": str(folder / "empty")}
            command = [*SCOREWATCH, "evaluate", folder / f"{size}.csv", "--json"]
            wall, cpu, peak, _ = run(command, nothing_compiled)
            title = f"evaluate, {size:,} rows, csv, with nothing compiled yet"
            print(f"{title:<58} {wall:7.2f} {cpu:7.2f} {peak:8.0f}", flush=True)
        for command in [*SCOREWATCH, "evaluate", "--json"], replay:  # these compile, if need be
            run([*command, folder / f"{rows // 10}.csv"])
        for kind in "csv", "parquet":
            compare(folder / f"{rows}.{kind}", rows, runs)
        paired = [*SCOREWATCH, "evaluate", folder / "paired.csv", "--json", "--challenger", "other"]
        measure(f"evaluate --challenger, {min(rows, MOST_PAIRED):,} rows, csv", paired, runs)
        for size in rows // 10, rows:
            *_, result = measure(
                f"replay, {size:,} events, csv", [*replay, folder / f"{size}.csv"], runs
            )
            if (result["events"], result["state"]) != (size, "armed"):
                sys.exit(f"the replay took {result['events']} events, and ended {result['state']}")


if __name__ == "__main__":
    main()
