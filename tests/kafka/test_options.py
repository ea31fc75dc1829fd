"""`kafka.client` is typed and checked without a network."""

import sys

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from monitor.config.schema import KafkaSettings, OAuthSettings, Secret
from monitor.errors import InputError
from monitor.kafka.options import client_options, unused

SECRET = "hunter-2291"
PLAIN = {
    "security_protocol": "sasl_plaintext",
    "sasl_mechanism": "plain",
    "sasl_plain_username": "007",
    "sasl_plain_password": SECRET,
}
OAUTH = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER"}


def options(client, servers="broker:9092", **kafka):
    return client_options(KafkaSettings(servers, client=client, **kafka))


def refusal(*arguments, **keywords):
    with pytest.raises(InputError) as caught:
        options(*arguments, **keywords)
    assert SECRET not in str(caught.value)
    return str(caught.value)


def test_text_gets_its_type_and_secrets_stay_out_of_reprs():
    given = {"api_version": ["2", "3"], "session_timeout_ms": "9_000", "check_crcs": "True"}
    found = options(PLAIN | given, ("a:1, SSL://b:2", "[::1]:3"))
    assert found["bootstrap_servers"] == ["a:1", "b:2", "[::1]:3"]
    assert (found["api_version"], found["session_timeout_ms"]) == ((2, 3), 9000)
    assert (found["sasl_plain_username"], found["sasl_plain_password"]) == ("007", SECRET)
    assert (found["isolation_level"], found["enable_auto_commit"]) == ("read_committed", False)
    assert SECRET not in repr(found)
    assert unused(KafkaSettings("a:1", client=PLAIN | given)) == ["session_timeout_ms"]


@pytest.mark.parametrize(
    ("client", "words"),
    [
        ({"sasl_plain_pasword": SECRET}, "Did you mean 'sasl_plain_password'?"),
        ({"security.protocol": "SSL"}, "Did you mean 'security_protocol'?"),
        ({"check_crcs": "false"}, "check_crcs is always true"),
        ({"isolation_level": "read_uncommitted"}, "is always read_committed"),
        ({"enable_auto_commit": "true"}, "is always false"),
        ({"allow_auto_create_topics": "true"}, "never creates a topic"),
        ({"auto_offset_reset": "latest"}, "kafka.start"),
        ({"group_id": "g"}, "use kafka.group"),
        ({"selector": "x"}, "cannot be set"),
        ({"request_timeout_ms": SECRET}, "whole number"),
        ({"fetch_max_bytes": "0"}, "whole number from 1"),
        ({"fetch_max_bytes": "9" * 5000}, "whole number"),
        ({"api_version": ["0", "10"]}, "from 0.11 on"),
        ({"api_version": {"a": "b"}}, "from 0.11 on"),
        ({"client_id": "x" * 40_000}, "characters"),
        ({"client_id": "\ud800"}, "characters"),
        ({"proxy_url": f"ftp://me:{SECRET}@host:1"}, "SCHEME://HOST:PORT"),
        (PLAIN | {"sasl_plain_password": [SECRET]}, "must be text"),
        (PLAIN | {"security_protocol": "PLAINTEXT"}, "needs security_protocol SASL_SSL"),
        ({"security_protocol": "SASL_SSL"}, "needs sasl_mechanism"),
        (OAUTH | {"sasl_mechanism": "SCRAM-SHA-256"}, "needs sasl_plain_username"),
        (OAUTH | {"sasl_mechanism": "AWS_MSK_IAM"}, "needs security_protocol SASL_SSL"),
        (OAUTH, "kafka.oauth"),
        ({"ssl_cafile": __file__}, "needs security_protocol SSL"),
        ({"security_protocol": "SSL", "ssl_cafile": __file__}, "does not hold PEM"),
        ({"security_protocol": "SSL", "ssl_crlfile": __file__}, "revocation list"),
        ({"security_protocol": "SSL", "ssl_keyfile": SECRET}, "must name a readable file"),
        ({"security_protocol": "SSL", "ssl_keyfile": __file__}, "needs ssl_certfile"),
        ({"security_protocol": "SSL", "ssl_ciphers": "none-such"}, "names no cipher"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_mistakes_are_named(client, words):
    assert words in refusal(client)


def test_msk_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    client = {"security_protocol": "SASL_SSL", "sasl_mechanism": "AWS_MSK_IAM"}
    assert 'run: pip install ".[msk]"' in refusal(client)


@pytest.mark.parametrize("servers", ["a:b", "a:1,", "a:70000", f"me:{SECRET}@a:1", "[::1", "a..b"])
def test_bad_addresses(servers):
    assert "is not HOST:PORT" in refusal({}, servers)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "either token_file or token_url"),
        ({"token_file": "/no/such/file"}, "cannot be read"),
        ({"token_url": "https://idp.example/t"}, "needs client_id"),
        (
            {
                "token_url": "http://idp.example/t",
                "client_id": "a",
                "client_secret": Secret(SECRET),
            },
            "must be https",
        ),
    ],
)
def test_oauth_mistakes(settings, words):
    assert words in refusal(OAUTH, oauth=OAuthSettings(**settings))


def test_an_encrypted_key_needs_its_password_and_never_prompts(tmp_path):
    issued = trustme.CA().issue_cert("client")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    locked = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(SECRET.encode()),
    )
    (tmp_path / "client.pem").write_bytes(locked + issued.cert_chain_pems[0].bytes())
    client = {"security_protocol": "SSL", "ssl_certfile": str(tmp_path / "client.pem")}
    assert "which needs no password" in refusal(client)
    assert "which the password opens" in refusal(client | {"ssl_password": f"not {SECRET}"})
    assert options(client | {"ssl_password": SECRET})["ssl_context"].check_hostname
