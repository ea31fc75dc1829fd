"""TLS, SASL and ACLs on Apache Kafka: each login works, and each failure is named."""

import base64
import json
import logging
import select
import socket
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote_plus

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from monitor.config.schema import OAuthSettings, Secret
from monitor.kafka import oauth
from tests.kafka.watching import Watch, numbered
from tests.support.apache_kafka import PASSWORD
from tests.support.daemon import Daemon, scorewatch
from tests.support.scripted_broker import USER, Scripted

VALUES = numbered(0, 300, 1000)  # many TLS records


def unsigned_token(expires):
    """A JSON Web Token for the user who may do everything."""
    parts = [{"alg": "none"}, {"sub": "plain", "iat": 1, "exp": expires}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts]
    return b".".join([*encoded, b""]).decode()


TOKEN = unsigned_token(4 * 10**9)


@pytest.fixture(autouse=True)
def no_secret_is_logged(caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.INFO, "numba")
    caplog.set_level(logging.INFO, "botocore")
    caplog.handler.setLevel(logging.DEBUG)
    yield
    text = "\n".join(record.getMessage() for record in caplog.get_records("call"))
    assert PASSWORD not in text and TOKEN not in text


@pytest.fixture
def kafka(kafka):
    kafka.create_topic("t")
    kafka.send("t", VALUES)
    return kafka


@pytest.fixture
def trusting(kafka):
    return {"security_protocol": "SSL", "ssl_cafile": kafka.ca_file}


@contextmanager
def http_server(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.seen, server.granted = [], 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def login(mechanism, protocol="SASL_PLAINTEXT"):
    settings = {"security_protocol": protocol, "sasl_mechanism": mechanism}
    if mechanism.startswith(("PLAIN", "SCRAM")):
        settings |= {"sasl_plain_username": "plain", "sasl_plain_password": PASSWORD}
    return settings


def fails(broker, client, words, **keys):
    with Watch(broker, client=client, **keys) as watch:
        status = watch.problem(words)
        assert not status.up and not watch.rows
        assert PASSWORD not in status.problem and TOKEN not in status.problem


def test_tls_and_its_mistakes(kafka, trusting):
    broker = kafka.listener("TLS")
    with Watch(broker, client=trusting) as watch:
        watch.expect(VALUES)
    fails(broker, {"security_protocol": "SSL"}, "certificate that is not trusted")
    fails(broker, {}, "set security_protocol to SSL")
    fails(kafka, trusting, "the port may be a plaintext one")
    broker.address = broker.address.replace("127.0.0.1", "localhost")
    fails(broker, trusting, "certificate for another host name")
    with Watch(broker, client=trusting | {"ssl_check_hostname": "false"}) as watch:
        watch.expect(VALUES)


def test_a_revoked_certificate(kafka, trusting, tmp_path):
    leaf = x509.load_pem_x509_certificate((kafka.folder / "broker.pem").read_bytes())
    past, future = datetime(2020, 1, 1), datetime(2200, 1, 1)
    entry = x509.RevokedCertificateBuilder(leaf.serial_number, past).build()
    key = serialization.load_pem_private_key(kafka.authority.private_key_pem.bytes(), None)
    crl = x509.CertificateRevocationListBuilder(leaf.issuer, past, future, [], [entry])
    path = tmp_path / "crl.pem"
    path.write_bytes(crl.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    fails(kafka.listener("TLS"), trusting | {"ssl_crlfile": str(path)}, "certificate revoked")


class Tunnel(BaseHTTPRequestHandler):
    """An HTTP proxy that leads to one broker."""

    def do_CONNECT(self):
        self.server.seen.append(self.path)
        with socket.create_connection(tuple(self.server.target)) as far, suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)


def test_tls_through_a_proxy(kafka, trusting):
    broker = kafka.listener("TLS")
    with http_server(Tunnel) as proxy:
        proxy.target = broker.address.split(":")
        client = trusting | {"proxy_url": f"http://127.0.0.1:{proxy.server_port}"}
        with Watch(broker, client=client) as watch:
            watch.expect(VALUES)
        assert proxy.seen == [broker.address] * 2  # for fetches, and for the other requests


def test_a_renewed_client_certificate_is_picked_up(kafka, trusting, tmp_path):
    broker = kafka.listener("MUTUAL")
    path = tmp_path / "client.pem"
    trustme.CA().issue_cert("client").private_key_and_cert_chain_pem.write_to_path(path)
    fails(broker, trusting, "client certificate")
    with Watch(broker, client=trusting | {"ssl_certfile": str(path)}) as watch:
        watch.problem("client certificate")
        issued = kafka.authority.issue_cert("client")
        subject = x509.load_pem_x509_certificate(issued.cert_chain_pems[0].bytes()).subject
        principal = subject.rfc4514_string().replace("#", "\\#")  # as Java spells it
        kafka.allow(principal, "READ", "TOPIC", "t")
        issued.private_key_and_cert_chain_pem.write_to_path(path)
        watch.expect(VALUES)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_password_logs_in_and_a_wrong_one_is_named(kafka, trusting, mechanism):
    broker = kafka.listener("SASLTLS", **trusting | login(mechanism, "SASL_SSL"))
    if mechanism != "PLAIN":
        kafka.user("plain", mechanism)
    with Watch(broker) as watch:
        watch.expect(VALUES)
    cause = f"did not accept a SASL {mechanism} login; check sasl_plain_username and"
    with Watch(broker, client={"sasl_plain_password": "wrong"}) as watch:
        for _ in range(3):  # the refusal and the close race each other
            watch.refreshes(1)
            assert cause in watch.status.problem


def test_check_names_a_wrong_password(kafka, tmp_path):
    user = kafka.user()
    user.client["sasl_plain_password"] = "wrong"
    daemon = Daemon(tmp_path, user, [{"name": "m", "topic": "t"}])
    daemon.write_config()
    done = scorewatch("check", "--config", daemon.path, "--connect")
    assert done.returncode != 0
    assert "did not accept a SASL SCRAM-SHA-256 login" in done.stdout + done.stderr


def test_a_refused_login_is_tried_again_and_a_scram_name_is_escaped(kafka):
    name = "a=b,c"
    kafka.allow(name, "READ", "TOPIC", "t")
    client = login("SCRAM-SHA-256") | {"sasl_plain_username": name}
    with Watch(kafka.listener("SASL"), client=client) as watch:
        assert not watch.problem("did not accept").up
        kafka.user(name)
        watch.expect(VALUES)


def test_each_missing_acl_is_named_and_the_documented_ones_suffice(kafka, said):
    user = kafka.user()
    with Watch(user) as watch:
        status = watch.problem("not authorized to read topic t")
        assert status.up and status.missing == status.forbidden == {"t"}
        kafka.allow(user.name, "DESCRIBE", "TOPIC", "t")
        watch.until(lambda: watch.status.lag == {"t": {0: len(VALUES)}} and watch.status.forbidden)
        kafka.allow(user.name, "READ", "TOPIC", "t")
        watch.expect(VALUES)
        watch.reader.commit_offsets(watch.positions)
        watch.until(lambda: said("cannot commit to group scorewatch"))
        kafka.allow(user.name, "READ", "GROUP", "scorewatch")
        watch.until(lambda: said("committing to group scorewatch again"))
        assert kafka.committed("scorewatch", "t", 1) == {0: len(VALUES)}


def test_sasl_mistakes(kafka):
    fails(kafka.listener("SASL"), login("PLAIN"), "does not offer SASL PLAIN")
    fails(kafka.listener("SASL"), {}, "it may need SASL")
    fails(kafka, login("PLAIN"), "does not use SASL on this port")


def test_a_token_file_is_read_again_before_each_session_ends(kafka, tmp_path, said):
    broker = kafka.listener("SASL", **login("OAUTHBEARER"))
    path = tmp_path / "token"
    path.write_text(unsigned_token(expires=2))
    settings = OAuthSettings(token_file=str(path), extensions={"logicalCluster": "c1"})
    with Watch(broker, oauth=settings) as watch:
        watch.problem("check kafka.oauth")
        expires = time.time() + 4
        path.write_text(f"{unsigned_token(expires)}\n")
        watch.expect(VALUES)
        warnings = said("127.0.0.1")
        path.write_text(TOKEN)
        watch.until(lambda: time.time() > expires + 0.5)
        kafka.send("t", [b"more"])
        watch.expect([*VALUES, b"more"])
        assert said("127.0.0.1") == warnings


class TokenServer(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append((form, base64.b64decode(self.headers["Authorization"][6:])))
        body = json.dumps({"access_token": TOKEN, "expires_in": "3600"}).encode()
        self.server.granted += self.server.status == 200
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_the_client_credentials_grant(kafka, monkeypatch):
    monkeypatch.setattr(oauth, "_RETRY_AFTER", 0)
    with http_server(TokenServer) as server:
        server.status = 401
        url = f"http://127.0.0.1:{server.server_port}/token"
        settings = OAuthSettings(
            token_url=url, client_id=USER, client_secret=Secret(PASSWORD), scope="read"
        )
        with Watch(kafka.listener("SASL"), client=login("OAUTHBEARER"), oauth=settings) as watch:
            watch.problem("kafka.oauth.token_url answered 401")
            server.status = 302  # the secret must not follow
            watch.problem("answered 302")
            server.status = 200
            watch.expect(VALUES)
    assert server.granted == 1  # for both connections
    credentials = f"{USER}:{quote_plus(PASSWORD)}".encode()
    assert set(server.seen) == {(b"grant_type=client_credentials&scope=read", credentials)}


def test_a_secret_for_this_machine_goes_to_no_proxy(monkeypatch):
    with http_server(TokenServer) as server, http_server(TokenServer) as proxy:
        server.status = proxy.status = 200
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_proxy", "")
        url = f"http://127.0.0.1:{server.server_port}/token"
        settings = OAuthSettings(token_url=url, client_id=USER, client_secret=Secret(PASSWORD))
        assert oauth.token_provider(settings).token() == TOKEN
        assert (len(server.seen), proxy.seen) == (1, [])


def test_msk_iam_signs_with_the_environments_credentials(monkeypatch, tmp_path):
    environment = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_SESSION_TOKEN": TOKEN,
        "AWS_DEFAULT_REGION": "eu-west-1",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client = login("AWS_MSK_IAM", "SASL_SSL") | {"ssl_cafile": str(tmp_path / "ca.pem")}
    with Scripted(tls=tls, mechanism="AWS_MSK_IAM") as broker:
        broker.create_topic("t")[0].append(VALUES)
        with Watch(broker, client=client) as watch:
            watch.expect(VALUES)
        sent = json.loads(broker.logins[0])
        assert sent["x-amz-credential"].endswith("/eu-west-1/kafka-cluster/aws4_request")
        monkeypatch.delenv("AWS_DEFAULT_REGION")
        fails(broker, client, "AWS_DEFAULT_REGION")
