"""A read-only client of the Confluent Schema Registry's REST API."""

import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlencode, urlsplit
from urllib.request import HTTPSHandler, Request, build_opener

import msgspec

from monitor.config.schema import RegistrySettings
from monitor.credentials import NoRedirects, basic_auth, load_certificate
from monitor.decode.formats.framing import SchemaError, SchemaId, SchemaText
from monitor.decode.records import NotYetError
from monitor.errors import InputError

TIMEOUT_SECONDS = 10.0
REQUESTS_PER_SECOND = 20
BURST = 20
MAX_RESPONSE_BYTES = 8 * 1024 * 1024
MAX_REFERENCES = 200

# No such subject, version or schema. Any other 404 comes from a wrong URL or a proxy.
NOT_FOUND_CODES = (40401, 40402, 40403)
# What registries answer when they cannot serialize a schema: it is of another type, or they
# only have its text.
NO_SUCH_FORMAT = (400, 422, 500, 501)
ADVICE = {
    401: "check the username and password, or the token, in kafka.schema_registry",
    403: "the account in kafka.schema_registry needs read access to the topic's schemas",
    404: "check kafka.schema_registry.url",
}


class ForbiddenError(NotYetError):
    """HTTP 403: the account may not read a schema, or the registry hides that it has none."""


class Reference(msgspec.Struct, frozen=True):
    name: str
    subject: str
    version: int


class Schema(msgspec.Struct, frozen=True, rename="camel"):
    schema: str
    id: int | None = None
    subject: str | None = None  # ":.CONTEXT:NAME" in a context; not every registry tells
    schema_type: str | None = None  # left out for Avro
    references: list[Reference] | None = None
    max_id: int | None = None  # the highest id given out so far; not every registry tells

    @property
    def format(self) -> str:
        return (self.schema_type or "avro").lower()


class _ErrorBody(msgspec.Struct):
    error_code: int


@dataclass(frozen=True)
class _Address:
    url: str  # without credentials, and so fit for messages
    authorization: str | None

    def __repr__(self) -> str:
        return self.url


class Registry:
    """Calls block, keep to a rate limit, and raise `NotYetError` if there is no proper answer."""

    def __init__(self, settings: RegistrySettings, topic: str) -> None:
        self._subject = f"{topic}-value"  # as serializers name it by default
        self._servers = [_server(url.strip(), settings) for url in settings.url.split(",")]
        self._opener = build_opener(NoRedirects, HTTPSHandler(context=_tls_context(settings)))
        self._next_request = 0.0

    def by_id(self, schema_id: SchemaId, format: str) -> Schema | None:
        """None if the registry says that it has no such schema."""
        if not isinstance(schema_id, int):
            return self._get(f"schemas/guids/{schema_id}", format)
        # Each context counts its own ids, and the subject lets the registry find the right one.
        # Producers may name their subjects in another way, so the id is also tried without it.
        path = f"schemas/ids/{schema_id}"
        with suppress(ForbiddenError):
            if schema := self._get(path, format, fetchMaxId="true", subject=self._subject):
                return schema
        return self._get(path, format, fetchMaxId="true")

    def latest_id(self) -> int | None:
        """The id of the newest schema under the topic's subject."""
        schema = self._get(_version_path(self._subject, "latest"), "")
        return schema.id if schema else None

    def with_references(self, schema: Schema) -> list[SchemaText]:
        """The schemas that `schema` refers to, each after its own references, then itself."""
        sources: list[SchemaText] = []
        started: set[Reference] = set()

        def add(name: str, current: Schema) -> None:
            for reference in current.references or ():
                if reference in started:
                    continue
                started.add(reference)
                if len(started) > MAX_REFERENCES:
                    raise SchemaError(f"it has more than {MAX_REFERENCES} references")
                path = _version_path(_in_context_of(current, reference.subject), reference.version)
                found = self._get(path, schema.format, deleted="true")
                if found is None:
                    raise SchemaError(f"its reference {reference.name!r} is not in the registry")
                add(reference.name, found)
            sources.append(SchemaText(name, current.schema))

        add("<schema>", schema)
        return sources

    def _get(self, path: str, format: str, **query: str) -> Schema | None:
        if format == "protobuf":
            query["format"] = "serialized"  # a descriptor, which spares compiling the text
        self._keep_to_rate_limit()
        server = self._servers[0]
        status = None
        try:
            status, body = self._request(server, f"{path}?{urlencode(query)}")
            if status in NO_SUCH_FORMAT and query.pop("format", ""):
                return self._get(path, "", **query)
            if status == 200:
                return msgspec.json.decode(body, type=Schema)
            if status == 404 and _error_code(body) in NOT_FOUND_CODES:
                return None
            problem = f"answered HTTP {status}"
            if status in ADVICE:
                problem += f"; {ADVICE[status]}"
            elif 300 <= status < 400:
                problem += "; redirects are not followed, so set the final address as its url"
        except (ValueError, HTTPException):  # their text may quote the response
            problem = "did not answer like a schema registry; check kafka.schema_registry.url"
        except OSError as error:
            cause = error.reason if isinstance(error, URLError) else error
            problem = f"cannot be reached: {cause}"
            if isinstance(cause, ssl.SSLCertVerificationError):
                problem += "; for a private authority, set kafka.schema_registry.ca_file"
        self._servers.append(self._servers.pop(0))  # the next request goes to the next address
        error_type = ForbiddenError if status == 403 else NotYetError
        raise error_type(f"the schema registry at {server.url} {problem}")

    def _keep_to_rate_limit(self) -> None:
        now = time.monotonic()
        self._next_request = max(self._next_request, now - BURST / REQUESTS_PER_SECOND)
        self._next_request += 1 / REQUESTS_PER_SECOND
        time.sleep(max(0, self._next_request - now))

    def _request(self, server: _Address, target: str) -> tuple[int, bytes]:
        request = Request(f"{server.url}/{target}")
        request.add_header("Accept", "application/vnd.schemaregistry.v1+json, application/json")
        if server.authorization:
            request.add_header("Authorization", server.authorization)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        try:
            response = self._opener.open(request, timeout=TIMEOUT_SECONDS)
        except HTTPError as error:
            response = error
        with response:
            body = bytearray()
            while piece := response.read1(65536):
                body += piece
                if len(body) > MAX_RESPONSE_BYTES:
                    raise ValueError("response too large")
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
            return response.status, bytes(body)


def _version_path(subject: str, version: int | str) -> str:
    return f"subjects/{quote(subject, safe='')}/versions/{version}"


def _in_context_of(parent: Schema, subject: str) -> str:
    """A reference that names no context means that of the schema which holds it."""
    if parent.subject and parent.subject.startswith(":.") and not subject.startswith(":."):
        return f":{parent.subject.split(':')[1]}:{subject}"
    return subject


def _error_code(body: bytes) -> int | None:
    try:
        return msgspec.json.decode(body, type=_ErrorBody).error_code
    except ValueError:
        return None


def _server(url: str, settings: RegistrySettings) -> _Address:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.query or parts.fragment or "@" in parts.path:
        # The URL is not repeated, as it may hold a password.
        raise InputError("kafka.schema_registry.url must look like https://host:8081")
    username = settings.username or unquote(parts.username or "")
    password = settings.password or unquote(parts.password or "")
    authorization = None
    if settings.token:
        token = settings.token.strip()
        if username or password:
            raise InputError("kafka.schema_registry takes a token or a username, but not both")
        if not (token.isascii() and token.isprintable()):
            raise InputError("kafka.schema_registry.token must be one line of ASCII text")
        authorization = f"Bearer {token}"
    elif username:
        authorization = basic_auth(username, password)
    elif password:
        raise InputError("kafka.schema_registry.password needs a username")
    host = parts.netloc.rpartition("@")[2]
    return _Address(f"{parts.scheme}://{host}{parts.path.rstrip('/')}", authorization)


def _tls_context(settings: RegistrySettings) -> ssl.SSLContext:
    if settings.key_file and not settings.cert_file:
        raise InputError("kafka.schema_registry.key_file needs a cert_file")
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise InputError(
            f"kafka.schema_registry.ca_file {settings.ca_file} must be a PEM certificate: {error}"
        ) from None
    # Python 3.13 would refuse an authority from plain `openssl req -x509`, for its lack of a key
    # usage extension. Kafka's own clients accept it, and one authority often signs for both.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.cert_file:
        names = "kafka.schema_registry.cert_file and key_file"
        load_certificate(context, settings.cert_file, settings.key_file, names)
    return context
