"""Why a broker cannot be reached, in words that say what to check. None holds a secret."""

import enum
import socket
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple

from kafka import errors

from monitor.errors import InputError
from monitor.kafka.oauth import TokenError

_TIMEOUTS = (errors.KafkaTimeoutError, errors.RequestTimedOutError, TimeoutError)
_CREDENTIALS = {
    "OAUTHBEARER": "kafka.oauth",
    "AWS_MSK_IAM": "the AWS credentials, AWS_DEFAULT_REGION and the IAM policy",
    "GSSAPI": "the Kerberos ticket and sasl_kerberos_service_name",
}
_PASSWORD = "sasl_plain_username and sasl_plain_password"
_HOSTNAME_MISMATCH = (62, 64)  # OpenSSL's verify codes for a name and an IP address


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class BrokerError(Exception):
    """A connection or a request failed. The message is for the user."""


class ConnectionStage(enum.Enum):
    """How far a connection had come when it failed."""

    CONNECT = enum.auto()
    TLS = enum.auto()
    GREET = enum.auto()  # the first Kafka request, which needs no login
    LOGIN = enum.auto()
    FIRST_REQUEST = enum.auto()  # before any has been answered
    REQUEST = enum.auto()


def error_name(code: int) -> str:
    kind = errors.for_code(code)
    return str(kind.message) if kind.errno == code else f"error {code}"


def explain(
    error: Exception, stage: ConnectionStage, address: Address, options: Mapping[str, Any]
) -> str:
    if isinstance(error, TokenError | InputError):
        return str(error)
    if isinstance(error, errors.IncompatibleBrokerVersion):
        return f"{address} is not a broker of Kafka 0.11 or newer (a controller's port?)"
    if stage is ConnectionStage.CONNECT:
        return f"{address} {_unreachable(error, 'proxy_url' in options)}"
    if stage is ConnectionStage.TLS:
        return f"{address} {_tls_failure(error)}"
    if stage is ConnectionStage.LOGIN:
        return f"{address} {_login_failure(error, options.get('sasl_mechanism', ''))}"
    protocol = options["security_protocol"]
    if isinstance(error, _TIMEOUTS):
        return f"{address} does not answer in time"
    if stage is not ConnectionStage.GREET:
        if isinstance(error, errors.InvalidReceiveError):
            return f"{address} sent a response larger than receive_message_max_bytes"
        if isinstance(error, errors.KafkaProtocolError):
            return f"{address} sent a response that cannot be read"
        if stage is ConnectionStage.FIRST_REQUEST and not protocol.startswith("SASL"):
            return f"{address} closed the connection; it may need SASL"
        return f"{address} closed the connection"
    if protocol.endswith("SSL"):
        return f"{address} closed the connection after TLS; it may need a client certificate"
    return (
        f"{address} does not answer as a plaintext Kafka broker;"
        " check the port, or set security_protocol to SSL or SASL_SSL"
    )


def _unreachable(error: Exception, proxied: bool) -> str:
    if proxied:
        return "cannot be reached through proxy_url"
    if isinstance(error, socket.gaierror):
        return "cannot be found: the host name does not resolve"
    if "ECONNREFUSED" in str(error):
        return "refuses connections: the broker is down or the port is wrong"
    return "cannot be reached: the host is down, or a firewall or route is in the way"


def _tls_failure(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _HOSTNAME_MISMATCH:
            return "has a TLS certificate for another host name"
        return f"has a TLS certificate that is not trusted ({error.verify_message}); see ssl_cafile"
    if "ALERT" in (reason := getattr(error, "reason", None) or ""):
        return f"refused the TLS handshake ({reason}); it may need a client certificate"
    return "does not answer the TLS handshake; the port may be a plaintext one"


def _login_failure(error: Exception, mechanism: str) -> str:
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return f"does not offer SASL {mechanism}; check sasl_mechanism"
    if isinstance(error, errors.IllegalSaslStateError):
        return "does not use SASL on this port; check security_protocol"
    if isinstance(error, _TIMEOUTS):
        return "does not answer in time"
    credentials = _CREDENTIALS.get(mechanism, _PASSWORD)
    if isinstance(error, errors.KafkaConnectionError):
        return f"closed the connection during the SASL {mechanism} login; check {credentials}"
    # The broker's own message is left out: it can repeat what was sent.
    return f"did not accept a SASL {mechanism} login; check {credentials}"
