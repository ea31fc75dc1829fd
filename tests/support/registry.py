"""A Schema Registry on a local socket, with the parts of the REST API that clients use."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

FIRST_GUID = 0x9C2F_41D7_0B6E_83A5_5E10_77C4_D000_0000


def guid_of(schema_id):
    return str(uuid.UUID(int=FIRST_GUID + schema_id))


class LocalRegistry:
    """Use as a context manager. The public attributes may be changed while it runs."""

    def __init__(self, tls=None, first_id=1):
        self.authorization = None  # the header that requests must have
        self.tells_max_id = True  # Confluent's does; some others ignore `fetchMaxId`
        self.refuses_format = False  # answer `format=serialized` with 501, as Redpanda may
        self.context = None  # the schemas are only under /contexts/NAME
        self.unknown_id = None  # (status, body) for an id that it lacks, in place of a 404
        self.strict_subject = False  # an id that is not under the given `subject` is not found
        self.fault = None  # (status, body, headers): the answer to every request
        self.hidden = {}  # id: how many more requests do not find it, as on a lagging replica
        self.open = threading.Event()  # requests hang while this is clear
        self.open.set()
        self.requests = []  # (path, Authorization header) of every GET
        self.next_id = first_id
        self._schemas = {}
        self._subjects = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        self._server.handle_error = lambda *_: None  # clients that hang up
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()

    def register(self, subject, schema, kind="AVRO", references=()):
        """Returns the id. A schema is served as the text it came as, whatever `format` asks."""
        entry = {"schema": schema if isinstance(schema, str) else json.dumps(schema)}
        if kind != "AVRO":
            entry["schemaType"] = kind
        if references:
            entry["references"] = list(references)
        schema_id = next((i for i, other in self._schemas.items() if other == entry), None)
        if schema_id is None:
            schema_id, self.next_id = self.next_id, self.next_id + 1
            self._schemas[schema_id] = entry
        versions = self._subjects.setdefault(subject, [])
        if schema_id not in versions:
            versions.append(schema_id)
        return schema_id

    def answer(self, method, path, query, body):
        if self.refuses_format and query.get("format"):
            return 501, {"error_code": 501, "message": "Unsupported format"}
        parts = [unquote(part) for part in path.strip("/").split("/")]
        if parts[:2] == ["contexts", self.context]:
            parts = parts[2:]
        elif self.context and parts[0] == "subjects" and parts[1].startswith(f":{self.context}:"):
            parts[1] = parts[1].split(":", 2)[2]
        elif self.context and query.get("subject") not in self._subjects:
            # Given a subject, Confluent's looks for it in every context.
            return 404, {"error_code": 40403, "message": "Schema not found"}
        match method, parts:
            case "GET", ["schemas", "guids", guid]:
                return self._by_id(uuid.UUID(guid).int - FIRST_GUID, query)
            case "GET", ["schemas", "ids", number]:
                return self._by_id(int(number), query)
            case "GET", ["subjects", subject, "versions", version]:
                return self._version(subject, version)
            case "POST", ["subjects", subject, "versions"]:
                kind, references = body.get("schemaType", "AVRO"), body.get("references")
                schema_id = self.register(subject, body["schema"], kind, references)
                return 200, {"id": schema_id, "guid": guid_of(schema_id)}
            case "POST", ["subjects", subject]:
                for version, schema_id in enumerate(self._subjects.get(subject, []), 1):
                    if self._schemas[schema_id]["schema"] == body["schema"]:
                        return self._version(subject, version)
                return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _by_id(self, schema_id, query):
        hidden = self.hidden.get(schema_id, 0)
        if hidden:
            self.hidden[schema_id] -= 1
        subject = query.get("subject")
        is_elsewhere = subject and schema_id not in self._subjects.get(subject, [])
        if hidden or schema_id not in self._schemas or (self.strict_subject and is_elsewhere):
            return self.unknown_id or (404, {"error_code": 40403, "message": "Schema not found"})
        if query.get("format") and self._schemas[schema_id].get("schemaType") != "PROTOBUF":
            # As in Confluent's versions whose other schema types know no formats.
            return 500, {"error_code": 500, "message": "Format not supported"}
        answer = dict(self._schemas[schema_id])
        if self.context and subject:
            answer["subject"] = f":{self.context}:{subject}"
        if self.tells_max_id and query.get("fetchMaxId") == "true":
            answer["maxId"] = self._highest_visible()
        return 200, answer

    def _highest_visible(self):
        return max(i for i in self._schemas if not self.hidden.get(i))

    def _version(self, subject, version):
        if subject not in self._subjects:
            return 404, {"error_code": 40401, "message": "Subject not found"}
        version = len(self._subjects[subject]) if version == "latest" else int(version)
        if not 1 <= version <= len(self._subjects[subject]):
            return 404, {"error_code": 40402, "message": "Version not found"}
        schema_id = self._subjects[subject][version - 1]
        return 200, self._schemas[schema_id] | {
            "subject": subject,
            "version": version,
            "id": schema_id,
            "guid": guid_of(schema_id),
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.registry.requests.append((self.path, self.headers["Authorization"]))
        self._respond(None)

    def do_POST(self):
        self._respond(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def _respond(self, body):
        registry, url, headers = self.server.registry, urlsplit(self.path), {}
        registry.open.wait()
        if registry.fault:
            status, answer, headers = registry.fault
        elif registry.authorization not in (None, self.headers["Authorization"]):
            status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        else:
            query = dict(parse_qsl(url.query))
            status, answer = registry.answer(self.command, url.path, query, body)
        data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(data)))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
