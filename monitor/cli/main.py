"""The command line. Each command's module is imported only when it runs, for a quick start."""

import argparse
import io
import logging
import math
import os
import signal
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from monitor.errors import InputError, RunError

SERVICES = ("run", "demo")  # the commands that go on until they are stopped


class _ShowVersion(argparse.Action):
    """Looks the version up only when asked, as that would delay every start."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"scorewatch {version('scorewatch')}")
        parser.exit()


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="scorewatch", description="Live quality metrics and alerts for classifiers."
    )
    top.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, help: str, config: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=help, description=help[0].upper() + help[1:] + ".")
        if config:
            sub.add_argument("--config", type=Path, required=True, metavar="FILE")
        return sub

    run = command("run", "run the daemon")
    run.add_argument("--role", choices=["worker", "exporter"], help="run one part of a scale-out")

    demo = command("demo", "watch a simulated model decay, on an embedded broker", config=False)
    demo.add_argument("--listen", metavar="HOST:PORT", help="default: 127.0.0.1:8947, if free")
    demo.add_argument("--produce-to", metavar="SERVERS", help="only send its events, to this Kafka")

    check = command("check", "validate a config")
    check.add_argument("--connect", action="store_true", help="also show how recent events read")

    evaluate = command("evaluate", "evaluate the scores in a file", config=False)
    _add_file_arguments(evaluate)
    _add_evaluate_arguments(evaluate)

    replay = command("replay", "list the alerts that a history file would have raised")
    _add_file_arguments(replay)
    replay.add_argument("--monitor", metavar="NAME", help="needed if there are several")
    replay.add_argument("--labels", type=Path, metavar="FILE", help="labels to join by id")

    baseline = command("export-baseline", "write a learned baseline to a file")
    baseline.add_argument("out", type=Path, metavar="OUT")
    baseline.add_argument("--monitor", metavar="NAME", help="needed if there are several")
    baseline.add_argument("--state-dir", type=Path, metavar="DIR", help="default: the config's")
    return top


def _add_file_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", type=Path, metavar="FILE", help="CSV, TSV, JSON Lines or Parquet, gzipped or not")
    add("--json", action="store_true", help="print the result as JSON")
    add("--html", type=Path, metavar="OUT", help="also write the result as a page with charts")


def _add_evaluate_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--save-baseline", type=Path, metavar="OUT", help="also write a file for baseline.file")

    add = command.add_argument_group("reading the file").add_argument
    add("--score", default="score", metavar="COL", help="default: score")
    add("--label", default="label", metavar="COL", help="default: label")
    add("--weight", metavar="COL", help="how much each row counts")
    add("--threshold", type=_finite, default=0.5, metavar="T", help="flag from here; default: 0.5")
    add("--positive-label", metavar="V", help="needed unless labels are 1/0, true/false or yes/no")
    add("--negative-label", metavar="V", help="default: all but the positive label")
    add("--default-label", metavar="V", help="what an absent label means; default: unlabelled")
    add("--score-of", metavar="COL", help="the predicted class, if the score is that class's")

    add = partial(
        command.add_argument_group("more results (repeatable)").add_argument, action="append"
    )
    add("--segment-by", metavar="COL", help="also evaluate each value of this column")
    add("--challenger", metavar="COL", help="compare another score column, row by row")
    add("--min-precision", type=_share, metavar="P", help="find a threshold for it; default: 0.9")
    add("--min-recall", type=_share, metavar="R", help="find a threshold for it; default: 0.9")
    add("--max-fpr", type=_share, metavar="F", help="find a threshold for it; default: 0.01")


def _finite(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise argparse.ArgumentTypeError(f"{text!r} is not a finite number, such as 0.5")


def _share(text: str) -> float:
    if not 0 <= (number := _finite(text)) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a fraction from 0 to 1")
    return number


def _prepare_service(arguments: argparse.Namespace) -> None:
    """Set signals for the time until the command, which is slow to import, sets its own."""
    if sys.platform == "win32":
        raise InputError(
            f"`{arguments.command}` needs Linux or macOS. On Windows, use WSL or a container"
        )
    if arguments.owns_process:
        # In a container this is process 1, which ignores any signal that it has no handler for.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        # A reload has nothing to do yet, and by default its signal would kill.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


def main(argv: list[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    arguments.owns_process = argv is None  # if not, other code shares the modules that it imports
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads would only cost start-up time
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' text need not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("scorewatch").setLevel(logging.INFO)
    try:
        if arguments.command in SERVICES:
            _prepare_service(arguments)
        import_module(f"monitor.cli.{arguments.command.replace('-', '_')}").main(arguments)
        sys.stdout.flush()
    except (InputError, RunError) as error:
        print(f"scorewatch: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0
