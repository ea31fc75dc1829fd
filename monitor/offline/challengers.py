"""`ChallengerTests`: a file's paired comparisons. The rows wait for them in a temporary file."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

import numpy as np

from monitor.errors import InputError, RunError
from monitor.events import UNLABELLED, Events, Floats
from monitor.export import shapes
from monitor.export.shapes import Document
from monitor.settings import MonitorSettings
from monitor.stats.comparison import by_class, paired_chunks

MAX_PAIRED = 10_000_000  # rows; the test takes up to 16 bytes of memory for each


class ArrayFile:
    """A list of arrays that is kept in a file, which other lists may share."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._starts: list[int] = []

    def append(self, chunk: Floats) -> None:
        self._starts.append(self._file.seek(0, os.SEEK_END))
        np.save(self._file, chunk)

    def __iter__(self) -> Iterator[Floats]:
        for start in self._starts:
            self._file.seek(start)
            yield np.load(self._file)


class ChallengerTests(ExitStack):
    def __init__(self, settings: MonitorSettings) -> None:
        super().__init__()
        self._threshold = settings.threshold
        self._rows = 0
        self._scored = dict.fromkeys(settings.challengers, 0)
        self._classes: dict[str, tuple[ArrayFile, ArrayFile]] = {}  # a file for each class

    def add(self, events: Events) -> None:
        if events.challengers is None:
            return
        self._rows += len(events)
        if self._rows > MAX_PAIRED:
            raise InputError(f"--challenger compares at most {MAX_PAIRED:,} rows")
        try:
            for name, scores in zip(self._scored, events.challengers.T, strict=True):
                self._add(name, events, scores)
        except OSError as error:
            raise RunError(
                f"--challenger cannot write its temporary file: {error.strerror or error}. "
                "Set TMPDIR to a folder with room"
            ) from None

    def document(self) -> Document:
        return {
            name: {
                "events": self._scored[name],
                "metrics": {
                    metric: shapes.difference(d) | {"z": d.z, "p": d.p}
                    for metric, d in paired_chunks(*classes, self._threshold).items()
                },
            }
            for name, classes in self._classes.items()
        }

    def _add(self, name: str, events: Events, scores: Floats) -> None:
        if name not in self._classes:
            file = self.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            self._classes[name] = ArrayFile(file), ArrayFile(file)
        self._scored[name] += int(
            np.count_nonzero(~np.isnan(scores) & (events.label != UNLABELLED))
        )
        for arrays, chunk in zip(self._classes[name], by_class(events, scores), strict=True):
            arrays.append(chunk)
