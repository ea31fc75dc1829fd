"""The stated limits, and what must never be shown."""

import base64
import json
import subprocess
import sys
import urllib.request

from monitor.decode.selection import MAX_SEGMENT_VALUE
from monitor.decode.topic import MAX_EVENT_BYTES
from tests.reliability.helpers import MONITOR, later
from tests.reliability.quick import ROOT
from tests.support.daemon import PATIENCE, Daemon, scorewatch
from tests.support.registry import LocalRegistry
from tests.support.scripted_broker import PASSWORD, USER, Scripted
from tests.support.streams import START

PRIVATE = "ada.lovelace@example.com"


def event(**fields):
    return json.dumps({"score": 0.9, "label": 1, "ts": START, "country": "de"} | fields).encode()


def of_size(size):
    return event(padding="x" * (size - len(event(padding=""))))


def nested(depth):
    return event(extra=[]).replace(b"[]", b"[" * depth + b"]" * depth)


def test_input_past_a_limit_is_counted_and_its_neighbours_are_kept(tmp_path, broker):
    within = [of_size(MAX_EVENT_BYTES), nested(200), event(country="x" * MAX_SEGMENT_VALUE)]
    past = [of_size(MAX_EVENT_BYTES + 1), nested(100_000)]
    overflowing = [event(country="y" * (MAX_SEGMENT_VALUE + 1)), event(country="one too many")]
    values = [part for value in within + past + overflowing for part in (value, event())]
    broker.create_topic("t")[0].append(values)
    monitor = MONITOR | {"segment_by": ["country"], "max_segments": 2}
    with Daemon(tmp_path, broker, [monitor]) as daemon:
        scrape = daemon.ready()
    assert scrape.by("reason", "events_rejected_total") == {"too_large": 1, "too_deep": 1}
    assert scrape("events_total") == 12 and scrape("events_overflowed_total") == 2
    segments = scrape.by("country", "segment_confusion_events", window="1h", outcome="tp")
    assert segments == {"de": 9, "x" * MAX_SEGMENT_VALUE: 1, "__other__": 2}
    assert "at most 1 MiB" in daemon.log and "nested too deeply" in daemon.log


def test_secrets_and_payloads_are_in_no_log_page_error_or_state(tmp_path, monkeypatch):
    secrets = {"SASL": PASSWORD, "REGISTRY": "registry-word-8817", "WEB": "web-word-3390"}
    for name, secret in secrets.items():
        monkeypatch.setenv(f"{name}_PASSWORD", secret)
    logins = {name: f"u:{secret}".encode() for name, secret in secrets.items()}
    encoded = {name: base64.b64encode(login).decode() for name, login in logins.items()}
    with Scripted(mechanism="PLAIN") as broker, LocalRegistry() as registry:
        bad = [event(**{field: PRIVATE}) for field in ("score", "label", "ts")]
        broker.create_topic("t")[0].append([event(email=PRIVATE), *bad, PRIVATE.encode()])
        broker.create_topic("avro")[0].append([b"\0\0\0\0\1" + PRIVATE.encode()])
        broker.password, registry.authorization = "another", "another"
        client = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "PLAIN"}
        client |= {"sasl_plain_username": USER, "sasl_plain_password": "${SASL_PASSWORD}"}
        login = {"url": registry.url, "username": "u", "password": "${REGISTRY_PASSWORD}"}
        daemon = Daemon(
            tmp_path,
            broker,
            [MONITOR, {"name": "avro", "topic": "avro", "format": "avro"}],
            kafka={"client": client, "schema_registry": login},
            http={"username": "u", "password": "${WEB_PASSWORD}"},
        )
        opener, shown = urllib.request.build_opener(), []
        opener.addheaders = [("Authorization", f"Basic {encoded['WEB']}")]
        monkeypatch.setattr(urllib.request, "urlopen", opener.open)

        def look():
            later(daemon)
            pages = [daemon.get(path) for path in ("/", "/metrics", "/api/status")]
            assert [status for status, _ in pages] == [200] * 3
            shown.extend(text for _, text in pages)

        with daemon:
            daemon.logged("WARNING Kafka: ")  # this broker's refusal quotes the password
            look()
            broker.password = PASSWORD
            daemon.when(lambda scrape: scrape("kafka_topic_stalled", topic="avro"))
            assert daemon.counted(1, monitor="m")("kafka_up") == 1
            look()
            registry.authorization = f"Basic {encoded['REGISTRY']}"
            daemon.when(lambda s: s.by("reason", "events_rejected_total", monitor="avro"))
            look()
            client["request_timeout_ms"] = "${SASL_PASSWORD}"
            daemon.write_config()
            daemon.reload()
            assert "reload refused" in daemon.log
            look()
        refused = scorewatch("run", "--config", daemon.path)
    assert refused.returncode == 2
    state = (tmp_path / "state" / "state.db").read_text("latin-1")
    for text in [*shown, daemon.log, refused.stderr, state]:
        assert not [
            word for word in (*secrets.values(), *encoded.values(), PRIVATE) if word in text
        ]


def test_a_short_run_of_the_event_fuzzer():
    """Interpreted, where indexing is checked too, to spare compiling with bounds checks."""
    script = "from tests.reliability.fuzz_events import run_case; list(map(run_case, range(12)))"
    script = f"import os; os.environ['NUMBA_DISABLE_JIT'] = '1'; {script}"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=PATIENCE)
    assert done.returncode == 0
