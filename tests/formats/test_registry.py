import base64
import random
import socket
import ssl
import subprocess
import time
import uuid

import pytest
import trustme

from monitor.config.schema import RegistrySettings, Secret
from monitor.decode.formats import lookup, make_decoder
from monitor.decode.records import NotYetError, Packed
from monitor.errors import InputError
from tests.formats.producers import connect, decode, framed, record
from tests.support.needs import program
from tests.support.registry import LocalRegistry, guid_of

SECRET = Secret("s3cr3t/pw")
BASIC = "Basic " + base64.b64encode(b"ann:s3cr3t/pw").decode()


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(lookup, "FIRST_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(lookup, "REPLICA_LAG_SECONDS", 0.01)


def new_value(registry, name="E", subject="s"):
    """An event with n = 1, of a schema registered just now."""
    return framed(registry.register(subject, record(name, n="int")), b"\x02")


def at(url, **settings):
    return make_decoder("avro", ["n"], None, RegistrySettings(url=url, **settings), "scores")


def refusal(decoder, value):
    """Why the value has to wait, once the registry has answered."""
    deadline = time.monotonic() + 60
    while True:
        with pytest.raises(NotYetError) as caught:
            decoder.decode(Packed.of([value]))
        if "waiting" not in str(caught.value) or time.monotonic() > deadline:
            return str(caught.value)
        time.sleep(0.01)


def test_nothing_is_asked_before_the_first_value_and_each_schema_only_once(registry):
    value, decoder = new_value(registry), connect(registry, "avro", ["n"])
    assert decode(decoder, []).columns == {"n": []}
    assert decode(decoder, [b'{"n": 1}', b""]).unreadable == {0: "wrong_format", 1: "malformed"}
    assert registry.requests == []
    for _ in range(3):
        assert decode(decoder, [value, value]).columns == {"n": [1, 1]}
    assert len(registry.requests) == 1


def test_basic_and_bearer_auth(registry):
    value = new_value(registry)
    for header, decoder in [
        (BASIC, at(registry.url, username="ann", password=SECRET)),
        (BASIC, at(registry.url.replace("//", "//ann:s3cr3t%2Fpw@") + "/")),
        (f"Bearer {SECRET}", at(registry.url, token=Secret(f"{SECRET}\n"))),
    ]:
        registry.authorization = "something else"
        message = refusal(decoder, value)
        assert "HTTP 401" in message
        assert "s3cr3t" not in message
        registry.authorization = header
        assert decode(decoder, [value]).columns == {"n": [1]}


def test_tls_with_a_private_authority_and_a_client_certificate(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    ca, cert, key = (str(tmp_path / name) for name in ("ca", "cert", "key"))
    identity = authority.issue_cert("client.example")
    authority.cert_pem.write_to_path(ca)
    identity.cert_chain_pems[0].write_to_path(cert)
    identity.private_key_pem.write_to_path(key)
    with LocalRegistry(tls=context) as registry:
        value = new_value(registry)
        assert "ca_file" in refusal(at(registry.url), value)
        assert registry.url in refusal(at(registry.url, ca_file=ca), value)
        decoder = at(registry.url, ca_file=ca, cert_file=cert, key_file=key)
        assert decode(decoder, [value]).columns == {"n": [1]}


def test_an_authority_from_plain_openssl_is_trusted_as_in_python_3_13(tmp_path, monkeypatch):
    def openssl(arguments):
        command = [program("openssl"), *arguments.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    (tmp_path / "names").write_text("subjectAltName=IP:127.0.0.1")
    openssl(f"req -x509 {new_key} -subj /CN=authority -keyout ca.key -out ca")
    openssl(f"req {new_key} -subj /CN=registry -keyout key -out request")
    openssl("x509 -req -in request -CA ca -CAkey ca.key -set_serial 1 -extfile names -out cert")
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "cert", tmp_path / "key")

    def strict_context(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    with LocalRegistry(tls=server) as registry:
        decoder = at(registry.url, ca_file=str(tmp_path / "ca"))
        assert decode(decoder, [new_value(registry)]).columns == {"n": [1]}


def test_credentials_do_not_follow_a_redirect(registry):
    with LocalRegistry() as elsewhere:
        registry.fault = 307, b"", {"Location": f"{elsewhere.url}/schemas/ids/1"}
        assert "redirect" in refusal(at(registry.url, token=SECRET), new_value(elsewhere))
        assert elsewhere.requests == []


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (500, {"error_code": 50001}, "HTTP 500"),
        (429, b"", "HTTP 429"),
        (403, {"error_code": 40301}, "read access"),
        (404, {"error_code": 404}, "schema_registry.url"),
        (404, b"<html>no route</html>", "schema_registry.url"),
        (200, b"<html>sign in</html>", "like a schema registry"),
        (200, {"schema": "x" * 9_000_000}, "like a schema registry"),
    ],
)
def test_an_outage_loses_nothing_and_spares_known_schemas(registry, status, body, expected):
    old, decoder = new_value(registry), connect(registry, "avro", ["n"])
    decode(decoder, [old])
    new = new_value(registry, "Next")
    registry.fault = status, body, {}
    assert expected in refusal(decoder, new)
    assert decoder.decode(Packed.of([old])).columns == {"n": [1]}
    registry.fault = None
    assert decode(decoder, [old, new]).columns == {"n": [1, 1]}


def test_offers_during_the_backoff_make_no_requests(registry, monkeypatch):
    monkeypatch.setattr(lookup, "FIRST_RETRY_SECONDS", 600)
    monkeypatch.setattr(lookup, "LAST_RETRY_SECONDS", 600)
    value, decoder = new_value(registry), connect(registry, "avro", ["n"])
    registry.fault = 503, b"", {}
    assert all("HTTP 503" in refusal(decoder, value) for _ in range(100))
    assert decoder.field_names(value) == []
    assert len(registry.requests) == 2  # the id, and the topic's subject as a control


def test_a_hanging_registry_hands_the_values_back_and_its_late_answer_is_used(registry):
    value, decoder = new_value(registry), connect(registry, "avro", ["n"])
    registry.open.clear()
    for _ in range(50):
        with pytest.raises(NotYetError, match="waiting"):
            decoder.decode(Packed.of([value]))
    registry.open.set()
    assert decode(decoder, [value]).columns == {"n": [1]}
    assert len(registry.requests) == 1


def test_the_next_address_is_tried_when_one_is_down(registry):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        down = f"http://127.0.0.1:{closed.getsockname()[1]}"
        value = new_value(registry)
        assert "cannot be reached" in refusal(at(down), value)
        assert decode(at(f"{down}, {registry.url}"), [value]).columns == {"n": [1]}


def test_an_unknown_id_is_rejected_and_remembered(registry, caplog):
    decoder = connect(registry, "avro", ["n"])
    for _ in range(50):
        assert decode(decoder, [framed(999, b"\x02")]).unreadable == {0: "unknown_schema"}
    assert len(registry.requests) == 2  # with the topic's subject, and without
    assert caplog.text.count("schema 999 is not in the registry") == 1


def test_an_id_that_was_unknown_is_read_as_soon_as_it_is_registered(registry):
    decoder = connect(registry, "avro", ["n"])
    decode(decoder, [new_value(registry)])
    assert decode(decoder, [framed(2, b"\x02")]).unreadable == {0: "unknown_schema"}
    assert decode(decoder, [new_value(registry, "Next")]).columns == {"n": [1]}


def test_a_replica_that_lags_gets_a_second_chance(registry):
    value = new_value(registry)
    registry.hidden[1] = 2
    assert decode(connect(registry, "avro", ["n"]), [value]).columns == {"n": [1]}


@pytest.mark.parametrize("others", [3, 50])
def test_a_replica_that_lags_when_other_topics_have_taken_ids(registry, others):
    decoder = connect(registry, "avro", ["n"])
    decode(decoder, [new_value(registry)])
    for number in range(others):
        new_value(registry, f"Other{number}")
    registry.hidden[registry.next_id] = 2
    assert decode(decoder, [new_value(registry, "Next")]).columns == {"n": [1]}


def test_rare_event_types_are_all_read_without_a_highest_id(registry):
    registry.tells_max_id, values = False, []
    for number in range(8):
        registry.next_id += 100
        values.append(new_value(registry, f"E{number}"))
    assert decode(connect(registry, "avro", ["n"]), values).columns == {"n": [1] * 8}


FORBIDDEN = 403, {"error_code": 403, "message": "Forbidden (missing required ACLs)"}
ODD_ANSWERS = [FORBIDDEN, (500, {"error_code": 50001}), (404, b"no route"), (200, b"{}")]


@pytest.mark.parametrize("answer", ODD_ANSWERS, ids=lambda answer: str(answer[0]))
@pytest.mark.parametrize("control", ["earlier", "same batch", "subject"])
def test_an_id_that_fails_while_others_are_served_is_one_rejection(
    registry, caplog, answer, control
):
    registry.unknown_id = answer
    good = new_value(registry, subject="scores-value" if control == "subject" else "other")
    decoder = connect(registry, "avro", ["n"])
    if control == "earlier":
        decode(decoder, [good])
    batch = [framed(999, b"\x02")] * 2 + [good] * (control == "same batch")
    assert decode(decoder, batch).unreadable == {0: "unknown_schema", 1: "unknown_schema"}
    assert "schema 999 is rejected" in caplog.text
    assert decode(decoder, [good]).columns == {"n": [1]}


def test_an_id_that_fails_for_a_moment_is_not_rejected(registry):
    registry.unknown_id = 503, b""
    decoder = connect(registry, "avro", ["n"])
    decode(decoder, [new_value(registry)])
    registry.hidden[registry.next_id] = 3
    assert decode(decoder, [new_value(registry, "Next")]).columns == {"n": [1]}


def test_an_account_that_may_read_no_id_loses_nothing(registry):
    value = new_value(registry, subject="scores-value")
    registry.unknown_id = FORBIDDEN
    registry.hidden[1] = 10**6
    decoder = connect(registry, "avro", ["n"])
    while len(registry.requests) < 20:
        assert "read access" in refusal(decoder, value)
    registry.hidden.clear()
    assert decode(decoder, [value]).columns == {"n": [1]}


def test_made_up_ids_and_guids_do_not_flood_a_registry_that_forbids_them(registry):
    rng = random.Random(7)
    registry.tells_max_id = False
    registry.unknown_id = FORBIDDEN
    values = [framed(rng.getrandbits(31), b"\x02") for _ in range(500)]
    values += [b"\x01" + rng.randbytes(17) for _ in range(500)]
    decoded = decode(connect(registry, "avro", ["n"]), [*values, new_value(registry)])
    assert decoded.unreadable == dict.fromkeys(range(1000), "unknown_schema")
    assert len(registry.requests) < 40


def test_guids_and_ids_mix_in_one_topic(registry):
    by_id = new_value(registry)
    other = registry.register("s", record("Other", skipped="int", n="int"))
    by_guid = b"\x01" + uuid.UUID(guid_of(other)).bytes + b"\x02\x04"
    unknown = b"\x01" + uuid.UUID(guid_of(99)).bytes + b"\x02"
    decoder = connect(registry, "avro", ["n"])
    decoded = decode(decoder, [by_guid, by_id, unknown, by_guid, by_guid[:9]])
    assert decoded.columns == {"n": [2, 1, None, 2, None]}
    assert decoded.unreadable == {2: "unknown_schema", 4: "wrong_format"}
    assert decoder.field_names(by_guid) == ["skipped", "n"]


def test_an_8_byte_id_is_not_blamed_on_the_registry(registry, caplog):
    value = b"\0" + (1).to_bytes(8) + b"\x02"
    assert decode(connect(registry, "avro", ["n"]), [value]).unreadable == {0: "wrong_format"}
    assert not caplog.text


def test_the_topics_subject_finds_its_context_and_its_references_there(registry):
    registry.register("inner", record("Inner", n="int"))
    references = [{"name": "Inner", "subject": "inner", "version": 1}]
    schema_id = registry.register("scores-value", record("E", a="Inner"), references=references)
    registry.context = ".linked"
    decoded = decode(connect(registry, "avro", ["a.n"]), [framed(schema_id, b"\x02")])
    assert decoded.columns == {"a.n": [1]}


@pytest.mark.parametrize("unknown_id", [None, FORBIDDEN])
def test_a_schema_under_another_subject_is_read(registry, unknown_id):
    registry.strict_subject = True
    registry.unknown_id = unknown_id
    assert decode(connect(registry, "avro", ["n"]), [new_value(registry)]).columns == {"n": [1]}


def test_a_context_is_named_in_the_url(registry, caplog):
    value, registry.context = new_value(registry), ".linked"
    assert decode(at(registry.url), [value]).unreadable == {0: "unknown_schema"}
    assert "/contexts/NAME" in caplog.text
    assert decode(at(f"{registry.url}/contexts/.linked"), [value]).columns == {"n": [1]}


@pytest.mark.parametrize("tells_max_id", [True, False])
@pytest.mark.parametrize("first_id", [1, 100_001])
def test_random_ids_neither_flood_the_registry_nor_hide_a_new_schema(tells_max_id, first_id):
    rng = random.Random(5)
    with LocalRegistry(first_id=first_id) as registry:
        registry.tells_max_id = tells_max_id
        decoder = connect(registry, "avro", ["n"])
        for batch in range(4):
            values = [framed(rng.getrandbits(32), b"\x02") for _ in range(3000)]
            decoded = decode(decoder, [*values, new_value(registry, f"E{batch}")])
            assert decoded.unreadable == dict.fromkeys(range(3000), "unknown_schema")
            assert decoded.columns["n"][-1] == 1
        assert len([path for path, _ in registry.requests if "subject=" in path]) <= 16


def test_more_schemas_in_a_batch_than_the_caches_hold(registry, monkeypatch):
    monkeypatch.setattr(lookup, "MAX_SCHEMAS", 2)
    monkeypatch.setattr(lookup, "MAX_MISSES", 2)
    values = [new_value(registry, f"E{n}") for n in range(5)]
    values += [framed(500 + n, b"\x02") for n in range(5)]
    decoder = connect(registry, "avro", ["n"])
    assert decode(decoder, values).columns == {"n": [1] * 5 + [None] * 5}
    registry.requests.clear()
    assert decode(decoder, values[:5]).columns == {"n": [1] * 5}
    assert len(registry.requests) == 3


def test_a_schema_of_another_type_is_named(registry, caplog):
    schema_id = registry.register("s", 'syntax = "proto3";', "PROTOBUF")
    decoded = decode(connect(registry, "avro", ["n"]), [framed(schema_id, b"\0\x08\x01")])
    assert decoded.unreadable == {0: "wrong_format"}
    assert "set format: protobuf" in caplog.text


def test_an_avro_value_does_not_stop_a_protobuf_topic(registry):
    decoded = decode(connect(registry, "protobuf", ["n"]), [new_value(registry)])
    assert decoded.unreadable == {0: "wrong_format"}


@pytest.mark.parametrize(("format", "kind"), [("avro", "AVRO"), ("protobuf", "PROTOBUF")])
def test_an_unusable_schema_is_a_rejection(registry, caplog, format, kind):
    gone = {"name": "gone", "subject": "gone", "version": 1}
    itself = {"name": "loop", "subject": "loop", "version": 1}
    ids = [
        registry.register("s", "not a schema", kind),
        registry.register("s", '"int"', kind, [gone]),
        registry.register("loop", '"loop"', kind, [itself]),
    ]
    decoded = decode(connect(registry, format, ["n"]), [framed(i, b"\0") for i in ids])
    assert decoded.unreadable == dict.fromkeys(range(3), "bad_schema")
    assert "'gone' is not in the registry" in caplog.text


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"url": "registry.example:8081"}, "url must look like"),
        ({"url": "file:///schemas"}, "url must look like"),
        ({"url": "https://ann:s3cr3t/pw@registry.example"}, "url must look like"),
        ({"token": SECRET, "username": "ann"}, "not both"),
        ({"token": Secret("s3cr3t\nmore")}, "one line"),
        ({"password": SECRET}, "needs a username"),
        ({"ca_file": __file__}, "ca_file"),
        ({"cert_file": __file__}, "cert_file"),
        ({"cert_file": SECRET}, "readable files"),
        ({"key_file": __file__}, "needs a cert_file"),
    ],
)
def test_bad_settings_are_input_errors_without_secrets(settings, expected):
    with pytest.raises(InputError, match=expected) as caught:
        at(**{"url": "https://registry.example"} | settings)
    assert "s3cr3t" not in str(caught.value)
