"""Choosing a format: the errors of `make_decoder`, and hints about a wrong choice."""

import random
import sys
import zlib

import pytest
from google.protobuf.timestamp_pb2 import Timestamp

from monitor.decode.formats import format_hint, make_decoder
from monitor.errors import InputError
from monitor.settings import SchemaFile
from tests.formats.producers import avro_values, framed, protobuf_values, record

FORMATS = ("json", "avro", "protobuf")
JSON = b'{"score": 0.5, "user": "private"}'


@pytest.mark.parametrize("format", FORMATS[1:])
def test_a_schema_is_required_and_must_exist(tmp_path, format):
    with pytest.raises(InputError, match=r"schema_registry\.url, or schema\.file"):
        make_decoder(format, ["score"], None, None)
    with pytest.raises(InputError, match=r"cannot read schema\.file .*No such file"):
        make_decoder(format, ["score"], SchemaFile(str(tmp_path / "gone.proto")), None)


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "monitor.decode.formats.avro", raising=False)
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(InputError, match=r'pip install "\.\[avro\]"'):
        make_decoder("avro", ["score"], None, None)


def test_a_value_in_another_format_names_that_format(registry):
    schema = record("E", user="string", score="double")
    [avro] = avro_values(registry, schema, [{"user": "private", "score": 0.3}])
    [protobuf] = protobuf_values(registry, [Timestamp(seconds=1_700_000_000, nanos=5)])
    samples = [("json", JSON), ("json", framed(1, JSON)), ("avro", avro), ("protobuf", protobuf)]
    for actual, value in samples:
        assert format_hint(value, actual) is None
        assert format_hint(value[:-1], actual) is None
        for configured in set(FORMATS) - {actual}:
            hint = format_hint(value, configured)
            assert f"set format: {actual}" in hint
            assert "private" not in hint
    for configured in FORMATS:
        assert "schema.file" in format_hint(avro[5:], configured)
        assert "schema.file" in format_hint(protobuf[6:], configured)
    assert "format: protobuf" in format_hint(protobuf[6:], "avro")
    assert "Apicurio's record headers" in format_hint(avro[5:], "avro")


@pytest.mark.parametrize("configured", FORMATS)
@pytest.mark.parametrize("body", [JSON, b"\x02" * 9])
def test_other_registries_framing_is_named(configured, body):
    version = bytes(range(16))
    assert "AWS Glue" in format_hint(b"\x03\x00" + version + body, configured)
    assert "AWS Glue" in format_hint(b"\x03\x05" + version + zlib.compress(body), configured)
    assert "Apicurio" in format_hint(b"\0" + (42).to_bytes(8) + body, configured)


@pytest.mark.parametrize("value", [b"", b"\0", b"0.5,1", b'{"a": "\xe9', b'{"a":' * 3000], ids=len)
def test_no_hint_without_a_better_guess(value):
    assert [format_hint(value, configured) for configured in FORMATS] == [None] * 3


def test_any_bytes_get_one_of_a_few_fixed_sentences():
    rng = random.Random(6)
    values = [rng.choice([b"", bytes(5)]) + rng.randbytes(rng.randint(0, 20)) for _ in range(3000)]
    assert len({format_hint(value, rng.choice(FORMATS)) for value in values}) < 15
