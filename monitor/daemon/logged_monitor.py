"""`LoggedMonitor`: a monitor with its history, kept on disk as a snapshot and a log of calls.

Its sections in the store, where KIND is "monitor" or "exporter":

    KIND/NAME        the snapshot, with the settings and the baseline file that it was made under
    calls/KIND/NAME  the calls made since, a numbered batch for each checkpoint
    join/NAME        what waits in its label join

Logged calls belong to the settings in the snapshot. If the config has changed since a crash, they
are replayed under those first, and only then is the state carried over to the new ones.
"""

import math
import time
from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec
import numpy as np

from monitor.alerts.alert import Changes
from monitor.alerts.baseline import Baseline
from monitor.core.history import History, SavedPoints
from monitor.core.monitor import Monitor
from monitor.core.report import Report, learned_baseline
from monitor.core.settings_change import Meaning, meaning
from monitor.daemon.calls import CALLS, Call
from monitor.daemon.join_calls import JOIN_CALLS
from monitor.daemon.memory import release_freed
from monitor.daemon.set_aside import exchange
from monitor.events import SECOND, Snapshot, nested, part_of
from monitor.saved import from_snapshot, to_snapshot
from monitor.settings import Duration, MonitorSettings, Span
from monitor.state.log import decode, encode
from monitor.state.store import Store

MakeMonitor: TypeAlias = Callable[[MonitorSettings, Baseline | None, Store], Monitor]

MAX_UNLOGGED_ROWS = 500_000  # past this, calls are not kept, and the checkpoint is a snapshot
# A stream whose clock is this close to real time is live: a config change then dates from its real
# time, even if the daemon has been down. In old history, it dates from where reading stands.
LIVE_LAG = 300 * SECOND
KINDS_OF_CALL: dict[str, type[Call | SavedPoints]] = {**CALLS, **JOIN_CALLS, "chart": SavedPoints}
_NAMES = {kind: name for name, kind in KINDS_OF_CALL.items()}


class LoggedMonitor:
    def __init__(
        self,
        store: Store,
        kind: str,
        settings: MonitorSettings,
        baseline: Baseline | None,
        make: MakeMonitor,
    ) -> None:
        """Restores what the store has. `notes` then says what did not carry over."""
        self._store = store
        self._section = f"{kind}/{settings.name}"
        self._calls_section = f"calls/{self._section}"
        self._settings = settings
        self._baseline = baseline
        self._unlogged: list[Call | SavedPoints] = []
        self._batches = 0  # logged since the snapshot
        self.unlogged_rows = 0.0  # infinite once there are too many to keep
        self.replay_seconds = 0.0  # the CPU time of all calls since the snapshot
        self.is_new = not store.keys(self._section)
        self.notes: list[str] = []

        changed_at = time.time_ns() // 1000 if store.get(self._section, "is_live") else 0
        is_unchanged = self._has_same_settings()
        if store.keys(self._calls_section) and not is_unchanged:
            self._settings, self._baseline = self._saved_settings()
            self._restore(store.load(self._section), make)
            self.save()
            self._settings = settings
            self._baseline = baseline
        saved, self.notes = exchange(store, self._section, meaning(settings, baseline), time.time())
        if saved:
            saved["changed_at"] = changed_at
        self.notes += self._restore(saved, make)
        if not is_unchanged:  # no calls can be logged until a snapshot has the new settings
            self.replay_seconds = math.inf

    def call(self, call: Call) -> Changes:
        began = time.thread_time()
        changes = call.apply(self.monitor)
        self.replay_seconds += time.thread_time() - began
        self._keep(call)
        return changes

    def chart(self, report: Report) -> None:
        """The points themselves are logged, as a report for each would make a replay slow."""
        if points := self.history.record(report):
            self._unlogged.append(points)

    def log(self) -> dict[str, Snapshot]:
        """What to add to the store's log for the calls since the last checkpoint."""
        calls = [(_NAMES[type(call)], to_snapshot(call)) for call in self._unlogged]
        self._unlogged = []
        self.unlogged_rows = 0
        if not calls:
            return {}
        self._batches += 1
        return {self._calls_section: {str(self._batches): np.frombuffer(encode(calls), np.uint8)}}

    def save(self, report: Report | None = None) -> None:
        """Stage a snapshot. `report` is of this very state, if one is at hand."""
        saved = self.monitor.snapshot() | nested("history", self.history.snapshot())
        saved["settings"] = _as_json(self._settings)
        if self._baseline:
            saved |= nested("given", self._baseline.snapshot())
        report = report or self.monitor.report()
        saved["is_live"] = abs(time.time() * SECOND - report.clock - report.idle) < LIVE_LAG
        if learned := learned_baseline(report):
            saved |= learned.snapshot()
        self._store.save(self._section, saved)
        self._store.drop(self._calls_section)
        self._unlogged = []
        self._batches = 0
        self.unlogged_rows = 0
        self.replay_seconds = 0.0

    def _restore(self, saved: Snapshot, make: MakeMonitor) -> list[str]:
        """Make the monitor, bring it up to date, and return its notes. This empties `saved`."""
        self.monitor = make(self._settings, self._baseline, self._store)
        self.history = History(self._settings)
        notes = []
        if saved:
            self.history.restore(part_of(saved, "history"))
            notes = self.monitor.restore(saved)
        saved.clear()
        release_freed()  # the replay needs that memory
        self._replay()
        return notes

    def _keep(self, call: Call) -> None:
        self.unlogged_rows += call.rows
        self._unlogged.append(call)
        if self.unlogged_rows > MAX_UNLOGGED_ROWS:
            self.unlogged_rows = math.inf
            self._unlogged = []

    def _replay(self) -> None:
        began = time.thread_time()
        for batch in sorted(self._store.keys(self._calls_section), key=int):
            self._batches = int(batch)
            for name, saved in decode(self._store.get(self._calls_section, batch).data):
                call = from_snapshot(KINDS_OF_CALL[name], saved)
                if isinstance(call, Call):
                    call.apply(self.monitor)
                elif isinstance(call, SavedPoints):
                    self.history.add(call)
        self.replay_seconds = time.thread_time() - began

    def _has_same_settings(self) -> bool:
        """The meaning is compared too, as it tells one baseline file's data from another's."""
        if self._store.get(self._section, "settings") != _as_json(self._settings):
            return False
        was: Meaning = self._store.get(self._section, "monitor/meaning")
        return was == meaning(self._settings, self._baseline)

    def _saved_settings(self) -> tuple[MonitorSettings, Baseline | None]:
        """Under today's name, in case the monitor was renamed."""
        document = self._store.get(self._section, "settings") | {"name": self._settings.name}
        given = part_of(self._store.load(self._section, "given/"), "given")
        return _from_json(document), Baseline.restored(given) if given else None


def _as_json(settings: MonitorSettings) -> Any:
    def plain(value: Span | Duration) -> str | int:
        return str(value) if isinstance(value, Span) else int(value)

    return msgspec.json.decode(msgspec.json.encode(settings, enc_hook=plain))


def _from_json(document: Any) -> MonitorSettings:
    def typed(kind: type, value: Any) -> Span | Duration:
        return Span.parse(value) if kind is Span else Duration(value)

    return msgspec.convert(document, MonitorSettings, dec_hook=typed)


def make_monitor(settings: MonitorSettings, baseline: Baseline | None, store: Store) -> Monitor:
    if settings.labels is None:
        return Monitor(settings, baseline)
    from monitor.join.monitor import JoinedMonitor  # its kernels take time to load

    return JoinedMonitor(settings, baseline, store)
