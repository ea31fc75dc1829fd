"""The process in a tight container: few files, a full disk, an early signal, another system."""

import os
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from monitor.cli.main import main
from tests.support.brokers import Mock
from tests.support.daemon import COMMAND, PATIENCE, Daemon

KERNEL = """
import json, os, resource, signal, sys
from monitor.compiled import kernel

@kernel
def double(number):
    return 2 * number

if sys.argv[1:]:  # every write to a file fails, as on a full disk
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
number = json.loads(os.environ.get("NUMBER", "21"))
print(double(number), "cached" if double.stats.cache_hits else "compiled")
"""


def test_a_full_disk_or_a_damaged_cache_costs_only_a_compile(tmp_path):
    (tmp_path / "program.py").write_text(KERNEL)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DISABLE_JIT": "0"}

    def run(*arguments):
        command = [sys.executable, tmp_path / "program.py", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    assert run("full").startswith("42 compiled\ncompiled code cannot be cached")
    assert run() == "42 compiled\n"
    [index] = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    assert run("full").startswith("42 compiled\n")
    assert run() == "42 compiled\n"
    assert run() == "42 cached\n"

    # A process that compiled at the same time has put its code for floats under the same name.
    [for_integers] = tmp_path.rglob("*.nbc")
    environment["NUMBER"] = "0.5"
    assert run() == "1.0 compiled\n"
    del environment["NUMBER"]
    [for_floats] = set(tmp_path.rglob("*.nbc")) - {for_integers}
    for_integers.write_bytes(for_floats.read_bytes())
    assert run() == "42 compiled\n"


def test_sigterm_is_handled_before_the_daemon_is_imported(tmp_path):
    """Process 1 would ignore a signal that kills others, so only a clean exit shows a handler."""
    (tmp_path / "yaml.py").write_text("print(flush=True); import time; time.sleep(600)")
    command = [*COMMAND, "run", "--config", "config.yaml"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(PATIENCE) == 0


@pytest.mark.parametrize("arguments", [["demo"], ["run", "--config", "config.yaml"]])
def test_windows_gets_a_message(arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "win32")
    assert main(arguments) == 2
    assert "use WSL or a container" in capsys.readouterr().err


def test_idle_connections_leave_files_for_state_and_room_for_a_scrape(tmp_path):
    with Mock() as broker, ExitStack() as clients:
        broker.create_topic("scores")
        with Daemon(tmp_path, broker, [{"name": "m", "topic": "scores"}]) as daemon:
            daemon.kill()
            daemon.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
            daemon.ready()
            for _ in range(300):
                clients.enter_context(socket.create_connection(("127.0.0.1", daemon.port)))
            broker.send("scores", [b'{"score": 0.9, "label": 1}'])
            assert daemon.counted(1)("checkpoint_failures_total") == 0
            daemon.stop()
