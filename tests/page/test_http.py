import base64
import dataclasses
import gzip
import re
import socket
import ssl
from contextlib import ExitStack
from threading import Event

import pytest
import trustme

from monitor.errors import InputError
from monitor.export.prometheus import StatusCollector
from tests.page.serving import fetch, serving, status_of

PRIVATE = ["/", "/metrics", "/api/status", "/api/series", "/api/segments", "/static/bokeh.js"]
CLIENTS_OF_A_KIND = 100  # with both ends in this process, within the usual 1,024 open files


@pytest.fixture
def status(fraud):
    return status_of(fraud.status())


@pytest.fixture
def tls(tmp_path):
    """The server's settings, and a client's context that trusts it."""
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    issued = authority.issue_cert("127.0.0.1")
    files = {"cert_file": str(tmp_path / "cert.pem"), "key_file": str(tmp_path / "key.pem")}
    issued.cert_chain_pems[0].write_to_path(files["cert_file"])
    issued.private_key_pem.write_to_path(files["key_file"])
    return files, context


def basic(credentials):
    return {"Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}


def test_credentials_guard_everything_but_the_probes(status):
    wrong = [{}, basic("ann:"), basic("bob:pä:ss"), {"Authorization": "Basic ä"}]
    with serving(status, username="ann", password="pä:ss") as server:
        for path in PRIVATE:
            assert fetch(server.url + path, headers=basic("ann:pä:ss"))[0] == 200
            for headers in wrong:
                code, answer, body = fetch(server.url + path, headers=headers)
                assert (code, body) == (401, b"wrong or missing credentials\n")
                assert answer["WWW-Authenticate"].startswith("Basic ")
            assert fetch(server.url + path, "HEAD")[0] == 401
        assert [fetch(f"{server.url}/-/{probe}")[0] for probe in ("healthy", "ready")] == [200, 200]


def test_tls_serves_no_plain_text(status, tls):
    files, context = tls
    with serving(status, **files) as server:
        assert b"scorewatch_roc_auc" in fetch(f"{server.url}/metrics", context=context)[2]
        with pytest.raises(OSError):
            fetch(server.url.replace("https", "http") + "/metrics")


def test_a_certificate_without_its_key_is_refused(status, tls):
    with pytest.raises(InputError, match="key"), serving(status, cert_file=tls[0]["cert_file"]):
        pass


def test_unknown_paths_and_methods_get_plain_refusals(status, caplog):
    with serving(status) as server:
        for path in "/x", "/metrics/", "/api", "/static/page.css", "/static/../http.py", "/%ff<b>":
            code, headers, body = fetch(server.url + path)
            assert (code, body) == (404, b"not found\n")
            assert headers["Content-Type"].startswith("text/plain")
        for method in "POST", "PUT", "DELETE", "OPTIONS", "BREW":
            for path in "/", "/metrics", "/api/status", "/-/ready":
                code, headers, _ = fetch(server.url + path, method)
                assert (code, headers["Allow"]) == (405, "GET, HEAD")
        for path in PRIVATE:
            assert fetch(server.url + path, "HEAD")[::2] == (200, b"")
    assert not caplog.records


def test_the_policy_allows_only_the_pages_own_code(status):
    with serving(status) as server:
        _, headers, page = fetch(server.url)
        [address] = re.findall(r'(?:src|href)="(?!data:)([^"]+)"', page.decode())
        plain = fetch(f"{server.url}/{address}")
        packed = fetch(f"{server.url}/{address}", headers={"Accept-Encoding": "gzip"})
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert re.search(r"script-src 'sha256-[^']+' 'self';", policy)
    assert gzip.decompress(packed[2]) == plain[2]
    assert "immutable" in packed[1]["Cache-Control"]


def client_hello(context):
    sent = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="127.0.0.1").do_handshake()
    return sent.read()


@pytest.mark.parametrize("is_tls", [False, True])
def test_slow_and_idle_clients_do_not_block_a_scrape(status, tls, is_tls):
    files, context = tls if is_tls else ({}, None)
    if is_tls:
        hello = client_hello(context)
        openings = [b"", hello[:20], hello]
    else:
        never_read = b"GET /static/bokeh.js HTTP/1.1\r\nHost: a\r\nAccept-Encoding: gzip\r\n\r\n"
        openings = [b"", b"GET /metrics HTTP/1.1\r\nHost:", never_read]
    with serving(status, **files) as server, ExitStack() as clients:
        address = "127.0.0.1", int(server.url.rpartition(":")[2])
        for opening in openings * CLIENTS_OF_A_KIND:
            clients.enter_context(socket.create_connection(address)).sendall(opening)
        assert b"scorewatch_roc_auc" in fetch(f"{server.url}/metrics", context=context)[2]
        assert fetch(f"{server.url}/-/healthy", context=context)[0] == 200


def test_a_report_is_rendered_once_however_often_it_is_scraped(status, monkeypatch):
    collect, calls = StatusCollector.collect, []
    monkeypatch.setattr(StatusCollector, "collect", lambda self: calls.append(1) or collect(self))
    with serving(status) as server:
        assert len({fetch(f"{server.url}/metrics")[2] for _ in range(3)}) == len(calls) == 1
        server.status = dataclasses.replace(status, time=status.time + 1, kafka_up=False)
        assert b"scorewatch_kafka_up 0.0" in fetch(f"{server.url}/metrics")[2]


def test_a_busy_page_does_not_block_a_scrape(status):
    released = Event()
    with serving(status) as server:
        server.site.page_renderer.submit(released.wait)
        try:
            assert fetch(f"{server.url}/metrics")[0] == 200
        finally:
            released.set()
