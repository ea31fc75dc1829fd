"""`kafka.client`: the config's text, checked and typed for kafka-python."""

import importlib.util
import ssl
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kafka import KafkaConsumer
from kafka.cluster import get_ip_port_afi
from kafka.errors import KafkaError
from kafka.protocol.broker_version_data import BrokerVersionData

from monitor.config.schema import KafkaSettings, Secret
from monitor.credentials import load_certificate
from monitor.errors import InputError, guess
from monitor.kafka.oauth import token_provider

# What exact counting needs. `kafka.client` may repeat these, but not change them.
FIXED = {
    "allow_auto_create_topics": (False, "a monitor never creates a topic"),
    "auto_offset_reset": ("none", "every jump is counted; kafka.start says where to begin"),
    "check_crcs": (True, "damaged records must not be counted"),
    "enable_auto_commit": (False, "positions are saved together with the counts"),
    "isolation_level": ("read_committed", "aborted records must not be counted"),
}
_ELSEWHERE = {
    "bootstrap_servers": "kafka.bootstrap_servers",
    "group_id": "kafka.group",
    "key_deserializer": "a monitor's format",
    "value_deserializer": "a monitor's format",
    "sasl_oauth_token_provider": "kafka.oauth",
    "socks5_proxy": "proxy_url",
    "ssl_context": "ssl_cafile, ssl_certfile and ssl_keyfile",
}
_DEFAULTS = {
    "client_id": "scorewatch",
    "fetch_max_bytes": 4 * 2**20,
    "max_partition_fetch_bytes": 2**20,
    "receive_message_max_bytes": 100_000_000,
    "request_timeout_ms": 30_000,
    "security_protocol": "PLAINTEXT",
}
_WITH_PASSWORD = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_PACKAGES = {  # that a mechanism needs, and how to get each
    "AWS_MSK_IAM": ("botocore", 'In a clone of scorewatch, run: pip install ".[msk]"'),
    "GSSAPI": ("gssapi", "Run: pip install gssapi"),
}
_MAX_TEXT = 8000  # its UTF-8 must fit in a Kafka string
_PROXIES = ("socks5", "socks5h", "http")


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError("must be text, and not empty")
    if len(value) > _MAX_TEXT or value.encode(errors="replace").decode() != value:
        raise ValueError(f"must be at most {_MAX_TEXT} valid characters")
    return value


def _secret(value: Any) -> Secret:
    return Secret(_text(value))


def _number(value: Any, least: int = 0) -> int:
    digits = str(value).replace("_", "")
    if not (digits.isdecimal() and len(digits) <= 10 and least <= int(digits) < 2**31):
        raise ValueError(f"must be a whole number from {least} to {2**31 - 1}")
    return int(digits)


def _positive(value: Any) -> int:
    return _number(value, 1)


def _one_of(*names: str) -> Callable[[Any], str]:
    def choose(value: Any) -> str:
        for name in names:
            if str(value).lower() == name.lower():
                return name
        raise ValueError(f"must be one of {', '.join(names)}")

    return choose


def _flag(value: Any) -> bool:
    return _one_of("true", "false")(value) == "true"


def _file(value: Any) -> str:
    try:
        with Path(_text(value)).open("rb"):
            return str(value)
    except OSError as error:  # the value is not shown: it may be a key pasted in place of a path
        raise ValueError(f"must name a readable file ({error.strerror})") from None


def _version(value: Any) -> tuple[int, ...]:
    try:
        version = tuple(map(int, value.split(".") if isinstance(value, str) else value))
        BrokerVersionData(version)
    except (KafkaError, TypeError, ValueError):
        version = ()
    if version < (0, 11):
        raise ValueError("must be a Kafka version from 0.11 on, such as [2, 3]")
    return version


def _proxy(value: Any) -> Secret:
    try:
        parts = urlsplit(_text(value))
        if parts.scheme in _PROXIES and parts.hostname and parts.port:
            return Secret(value)
    except ValueError:
        pass
    raise ValueError(f"must be SCHEME://HOST:PORT, with one of {', '.join(_PROXIES)}")


# The settings that reading uses.
_READING: dict[str, Callable[[Any], Any]] = {
    "client_id": _text,
    "client_rack": _text,
    "fetch_max_bytes": _positive,
    "fetch_max_wait_ms": _number,
    "max_partition_fetch_bytes": _positive,
    "proxy_url": _proxy,
    "receive_message_max_bytes": _positive,
    "request_timeout_ms": _positive,
    "sasl_kerberos_domain_name": _text,
    "sasl_kerberos_name": _text,
    "sasl_kerberos_service_name": _text,
    "sasl_mechanism": _one_of(*_WITH_PASSWORD, "OAUTHBEARER", *_PACKAGES),
    "sasl_plain_password": _secret,
    "sasl_plain_username": _text,
    "security_protocol": _one_of("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "ssl_cafile": _file,
    "ssl_certfile": _file,
    "ssl_check_hostname": _flag,
    "ssl_ciphers": _text,
    "ssl_crlfile": _file,
    "ssl_keyfile": _file,
    "ssl_password": _secret,
}
# The rest reach only kafka-python's own consumer and producer, in scale-out.
_TYPES: dict[str, Callable[[Any], Any]] = {
    **{
        name: _flag if isinstance(default, bool) else _number
        for name, default in KafkaConsumer.DEFAULT_CONFIG.items()
        if isinstance(default, int)
    },
    "api_version": _version,
    "client_dns_lookup": _one_of("use_all_dns_ips", "resolve_canonical_bootstrap_servers_only"),
    "group_instance_id": _text,
    **_READING,
}


def client_options(kafka: KafkaSettings) -> dict[str, Any]:
    """Keyword arguments for `KafkaConsumer`; a producer takes those in its `DEFAULT_CONFIG`."""
    options: dict[str, Any] = {**_DEFAULTS, "bootstrap_servers": _servers(kafka)}
    for name, value in kafka.client.items():
        try:
            options[name] = _typed(name, value)
        except ValueError as error:
            raise InputError(f"kafka.client.{name} {error}") from None
    options.update({name: value for name, (value, _) in FIXED.items()})
    _check_sasl(kafka, options)
    if options.get("sasl_mechanism", "").startswith("SCRAM"):
        # RFC 5802 escapes these two characters in a name, and kafka-python does not.
        name = options["sasl_plain_username"]
        options["sasl_plain_username"] = name.replace("=", "=3D").replace(",", "=2C")
    if kafka.oauth:
        options["sasl_oauth_token_provider"] = token_provider(kafka.oauth)
    if options["security_protocol"].endswith("SSL"):
        options["ssl_context"] = tls_context(options)
    elif given := [name for name in options if name.startswith("ssl_")]:
        raise InputError(f"kafka.client.{given[0]} needs security_protocol SSL or SASL_SSL")
    return options


def unused(kafka: KafkaSettings) -> list[str]:
    """The given settings that reading has no use for."""
    return sorted(set(kafka.client) - {*_READING, *FIXED, "api_version"})


def _typed(name: str, value: Any) -> Any:
    if name in FIXED:
        needed, why = FIXED[name]
        if str(value).lower() != str(needed).lower():
            raise ValueError(f"is always {str(needed).lower()}: {why}")
        return needed
    if name in _ELSEWHERE:
        raise ValueError(f"cannot be set here: use {_ELSEWHERE[name]}")
    if name in _TYPES:
        return _TYPES[name](value)
    if name in KafkaConsumer.DEFAULT_CONFIG:
        raise ValueError("cannot be set from the config")
    nearest = guess(str(name).replace(".", "_"), [*_TYPES, *FIXED])
    raise ValueError(f"is not a kafka-python setting. {nearest}See docs/kafka.md")


def _servers(kafka: KafkaSettings) -> list[str]:
    given = kafka.bootstrap_servers
    listed = (given if isinstance(given, str) else ",".join(given)).split(",")
    servers = [server.strip().rpartition("://")[2] for server in listed]
    for place, server in enumerate(servers, 1):
        try:
            host, port, _ = get_ip_port_afi(server)
            host.encode("idna")
        except ValueError:
            host = ""
            port = 0
        if not host or set(host) & set("@/ \0") or not 0 < port < 2**16:
            raise InputError(f"kafka.bootstrap_servers: address {place} is not HOST:PORT")
    return servers


def _check_sasl(kafka: KafkaSettings, options: Mapping[str, Any]) -> None:
    protocol = options["security_protocol"]
    mechanism = options.get("sasl_mechanism")
    if not protocol.startswith("SASL"):
        if given := [name for name in options if name.startswith("sasl_")]:
            raise InputError(
                f"kafka.client.{given[0]} needs security_protocol SASL_SSL or SASL_PLAINTEXT"
            )
    elif mechanism is None:
        raise InputError(f"kafka.client: security_protocol {protocol} needs sasl_mechanism")
    if mechanism in _WITH_PASSWORD:
        for name in ("sasl_plain_username", "sasl_plain_password"):
            if name not in options:
                raise InputError(f"kafka.client: sasl_mechanism {mechanism} needs {name}")
    if (mechanism == "OAUTHBEARER") != (kafka.oauth is not None):
        raise InputError("kafka.oauth and kafka.client.sasl_mechanism OAUTHBEARER need each other")
    if mechanism == "AWS_MSK_IAM" and protocol != "SASL_SSL":
        raise InputError("kafka.client: AWS_MSK_IAM needs security_protocol SASL_SSL")
    if mechanism in _PACKAGES:
        package, advice = _PACKAGES[mechanism]
        if importlib.util.find_spec(package) is None:
            raise InputError(f"kafka.client: {mechanism} needs {package}. {advice}")


def tls_context(options: Mapping[str, Any]) -> ssl.SSLContext:
    """Built here because kafka-python ignores `ssl_ciphers` and fails on `ssl_crlfile`."""
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise InputError("kafka.client.ssl_keyfile needs ssl_certfile")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = options.get("ssl_check_hostname", True)
    fault = "ssl_cafile does not hold PEM certificates"
    try:
        if "ssl_cafile" in options:
            context.load_verify_locations(options["ssl_cafile"])
        else:
            context.load_default_certs()
        if "ssl_crlfile" in options:
            fault = "ssl_crlfile does not hold a PEM revocation list"
            context.load_verify_locations(options["ssl_crlfile"])
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if "ssl_ciphers" in options:
            fault = "ssl_ciphers names no cipher that OpenSSL has"
            context.set_ciphers(options["ssl_ciphers"])
    except (OSError, ValueError):
        raise InputError(f"kafka.client.{fault}") from None
    if "ssl_certfile" in options:
        files = options["ssl_certfile"], options.get("ssl_keyfile")
        names = "kafka.client.ssl_certfile and ssl_keyfile"
        load_certificate(context, *files, names, options.get("ssl_password", ""))
    return context
