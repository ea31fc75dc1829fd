"""TLS and SASL against brokers on loopback: each login works, and each failure is named."""

import base64
import json
import logging
import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from monitor.config.schema import OAuthSettings, Secret
from monitor.kafka import oauth
from tests.kafka.watching import Watch, numbered
from tests.support.scripted_broker import PASSWORD, TOKEN, USER, Scripted

VALUES = numbered(0, 300, 1000)  # many TLS records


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
def ca():
    return trustme.CA()


@pytest.fixture
def trusting(ca, tmp_path):
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    return {"security_protocol": "SSL", "ssl_cafile": str(tmp_path / "ca.pem")}


def server_tls(ca, name="127.0.0.1", mutual=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert(name).configure_cert(context)
    if mutual:
        ca.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


@contextmanager
def serving(**options):
    with Scripted(**options) as broker:
        broker.create_topic("t")[0].append(VALUES)
        yield broker


@contextmanager
def http_server(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def login(mechanism, protocol="SASL_PLAINTEXT"):
    settings = {"security_protocol": protocol, "sasl_mechanism": mechanism}
    if mechanism.startswith(("PLAIN", "SCRAM")):
        settings |= {"sasl_plain_username": USER, "sasl_plain_password": PASSWORD}
    return settings


def fails(broker, client, words, **kafka):
    with Watch(broker, client=client, **kafka) as watch:
        status = watch.problem(words)
        assert not status.up and not watch.rows
        assert PASSWORD not in status.problem and TOKEN not in status.problem


def test_tls_and_its_mistakes(ca, trusting):
    with serving(tls=server_tls(ca)) as broker:
        with Watch(broker, client=trusting) as watch:
            watch.expect(VALUES)
        fails(broker, {"security_protocol": "SSL"}, "certificate that is not trusted")
        fails(broker, {}, "set security_protocol to SSL")
    with serving(tls=server_tls(ca, "other.example")) as broker:
        fails(broker, trusting, "certificate for another host name")
        with Watch(broker, client=trusting | {"ssl_check_hostname": "false"}) as watch:
            watch.expect(VALUES)
    with serving() as broker:
        fails(broker, trusting, "the port may be a plaintext one")


def test_a_revoked_certificate(ca, trusting, tmp_path):
    issued, context = ca.issue_cert("127.0.0.1"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issued.configure_cert(context)
    leaf = x509.load_pem_x509_certificate(issued.cert_chain_pems[0].bytes())
    past, future = datetime(2020, 1, 1), datetime(2200, 1, 1)
    entry = x509.RevokedCertificateBuilder(leaf.serial_number, past).build()
    key = serialization.load_pem_private_key(ca.private_key_pem.bytes(), None)
    crl = x509.CertificateRevocationListBuilder(leaf.issuer, past, future, [], [entry])
    path = tmp_path / "crl.pem"
    path.write_bytes(crl.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    with serving(tls=context) as broker:
        fails(broker, trusting | {"ssl_crlfile": str(path)}, "certificate revoked")


class Tunnel(BaseHTTPRequestHandler):
    """An HTTP proxy that leads to one broker."""

    def do_CONNECT(self):
        self.server.seen.append(self.path)
        with socket.create_connection(self.server.target) as far, suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)


def test_tls_through_a_proxy(ca, trusting):
    with serving(tls=server_tls(ca)) as broker, http_server(Tunnel) as proxy:
        proxy.target = broker.server_address
        client = trusting | {"proxy_url": f"http://127.0.0.1:{proxy.server_port}"}
        with Watch(broker, client=client) as watch:
            watch.expect(VALUES)
        assert proxy.seen == [broker.address] * len(broker.links)


def test_a_renewed_client_certificate_is_picked_up(ca, trusting, tmp_path):
    path = tmp_path / "client.pem"
    trustme.CA().issue_cert("client").private_key_and_cert_chain_pem.write_to_path(path)
    with serving(tls=server_tls(ca, mutual=True)) as broker:
        fails(broker, trusting, "client certificate")
        with Watch(broker, client=trusting | {"ssl_certfile": str(path)}) as watch:
            watch.problem("client certificate")
            ca.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(path)
            watch.expect(VALUES)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_refused_password_is_tried_again(ca, trusting, mechanism):
    with serving(tls=server_tls(ca), mechanism=mechanism) as broker:
        broker.password = "not yet changed"
        with Watch(broker, client=trusting | login(mechanism, "SASL_SSL")) as watch:
            assert not watch.problem("check sasl_plain_username and sasl_plain_password").up
            broker.password = PASSWORD
            watch.expect(VALUES)


def test_plain_against_an_independent_broker(noida):
    noida.create_topic("t")
    noida.send("t", VALUES)
    with Watch(noida, client=login("PLAIN")) as watch:
        watch.expect(VALUES)


def test_sasl_mistakes():
    with serving(mechanism="SCRAM-SHA-512") as broker:
        fails(broker, login("PLAIN"), "does not offer SASL PLAIN")
        fails(broker, {}, "it may need SASL")
    with serving() as broker:
        fails(broker, login("PLAIN"), "does not use SASL on this port")


def test_a_token_file_is_read_again_before_each_session_ends(tmp_path):
    path = tmp_path / "token"
    path.write_text(f"{TOKEN}\n")
    settings = OAuthSettings(token_file=str(path), extensions={"logicalCluster": "c1"})
    with serving(mechanism="OAUTHBEARER") as broker:
        broker.session_ms = 1000
        with Watch(broker, client=login("OAUTHBEARER"), oauth=settings) as watch:
            watch.expect(VALUES)
            broker.token = "renewed"
            path.write_text("renewed")
            watch.until(lambda: sum(b"renewed" in sent for sent in broker.logins) >= 2)
            broker.topics["t"][0].append([b"more"])
            watch.expect([*VALUES, b"more"])
        assert b"\x01logicalCluster=c1\x01" in broker.logins[0]
        path.write_text(TOKEN)
        fails(broker, login("OAUTHBEARER"), "check kafka.oauth", oauth=settings)


class TokenServer(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append((form, base64.b64decode(self.headers["Authorization"][6:])))
        body = json.dumps({"access_token": TOKEN, "expires_in": "3600"}).encode()
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_the_client_credentials_grant(monkeypatch):
    monkeypatch.setattr(oauth, "_RETRY_AFTER", 0)
    with http_server(TokenServer) as server, serving(mechanism="OAUTHBEARER") as b:
        server.status = 401
        url = f"http://127.0.0.1:{server.server_port}/token"
        settings = OAuthSettings(
            token_url=url, client_id=USER, client_secret=Secret(PASSWORD), scope="read"
        )
        with Watch(b, client=login("OAUTHBEARER"), oauth=settings) as watch:
            watch.problem("kafka.oauth.token_url answered 401")
            server.status = 302  # the secret must not follow
            watch.problem("answered 302")
            server.status = 200
            watch.expect(VALUES)
            asked = len(server.seen)
            b.drop_connections()
            b.topics["t"][0].append([b"more"])
            watch.expect([*VALUES, b"more"])
    assert len(server.seen) == asked
    credentials = f"{USER}:{PASSWORD}".encode()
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


def test_msk_iam_signs_with_the_environments_credentials(ca, trusting, monkeypatch, tmp_path):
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
    client = trusting | login("AWS_MSK_IAM", "SASL_SSL")
    with serving(tls=server_tls(ca), mechanism="AWS_MSK_IAM") as broker:
        with Watch(broker, client=client) as watch:
            watch.expect(VALUES)
        sent = json.loads(broker.logins[0])
        assert sent["x-amz-credential"].endswith("/eu-west-1/kafka-cluster/aws4_request")
        monkeypatch.delenv("AWS_DEFAULT_REGION")
        fails(broker, client, "AWS_DEFAULT_REGION")
