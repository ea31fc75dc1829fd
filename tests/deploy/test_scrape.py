"""The scrape, as each generation of Prometheus asks for it and reads it."""

import gzip

import pytest
from prometheus_client import parser
from prometheus_client.openmetrics import parser as strict_parser

from monitor.core.report import LabelReport
from monitor.events import SECOND
from monitor.normal_forms import text
from tests.page.serving import Model, fetch, serving, status_of
from tests.support.prometheus import Monitoring

OPENMETRICS, TEXT = "application/openmetrics-text", "text/plain"
ACCEPTS = {  # what is sent, and the type and version that should come back
    "prometheus 2": (
        f"{OPENMETRICS};version=1.0.0,{OPENMETRICS};version=0.0.1;q=0.75,"
        f"{TEXT};version=0.0.4;q=0.5,*/*;q=0.1",
        f"{OPENMETRICS}; version=1.0.0",
    ),
    "prometheus 3": (
        f"{OPENMETRICS};version=1.0.0;escaping=allow-utf-8;q=0.6,{OPENMETRICS};version=0.0.1;q=0.5,"
        f"{TEXT};version=1.0.0;escaping=allow-utf-8;q=0.4,{TEXT};version=0.0.4;q=0.3,*/*;q=0.2",
        f"{OPENMETRICS}; version=1.0.0",
    ),
    "protobuf first": (
        "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;"
        f"encoding=delimited;q=0.6,{TEXT};version=0.0.4;q=0.5,*/*;q=0.4",
        f"{TEXT}; version=0.0.4",
    ),
    "curl": ("*/*", f"{TEXT}; version=0.0.4"),
}
AWKWARD = ["a\0b", "\0", "a\r\nb", 'say "\\n"', "a\\", "# EOF", "é😀\u2028", text("\ud800")]


class Zeros(dict):
    def __missing__(self, key):
        return 0


@pytest.fixture(scope="module")
def status():
    """Two monitors whose segments have different labels, and one with a label join's figures."""
    bounds = [SECOND << bucket for bucket in (0, 19, 20, 24)]
    join = LabelReport(1, 1, 0.5, Zeros(), {}, bounds, [1] * 5, SECOND, SECOND, None, 0, None, {})
    first = Model(name="a", segment_by=["state"]).run(1, segments=AWKWARD)
    second = Model(name="b", segment_by=["user.país"]).run(1, segments=2)
    return status_of(first.status(labels=join), second.status())


@pytest.mark.parametrize("client", ACCEPTS)
def test_each_client_gets_a_gzipped_format_that_it_asked_for(status, client):
    accept, expected = ACCEPTS[client]
    with serving(status) as server:
        asked = {"Accept": accept, "Accept-Encoding": "gzip"}
        _, headers, body = fetch(f"{server.url}/metrics", headers=asked)
    assert headers["Content-Type"].startswith(expected)
    assert headers["Content-Encoding"] == "gzip"
    read = (strict_parser if OPENMETRICS in expected else parser).text_string_to_metric_families
    samples = [s for family in read(gzip.decompress(body).decode()) for s in family.samples]
    assert len({(s.name, *sorted(s.labels.items())) for s in samples}) == len(samples)
    # Prometheus 3 rewrites `le` with Go's shortest %g, and a ".0" if that looks like an integer.
    bounds = [s.labels["le"] for s in samples if "le" in s.labels]
    assert bounds == ["1.0", "524288.0", "1.048576e+06", "1.6777216e+07", "+Inf"]


def test_prometheus_stores_awkward_segment_values_as_they_are(status, tmp_path):
    with (
        serving(status) as server,
        Monitoring(tmp_path, server.url.removeprefix("http://")) as monitoring,
    ):
        query = 'scorewatch_segment_alert_firing{monitor="a",metric="recall"}'
        found = monitoring.until(lambda: monitoring.query(query))
    assert sorted(series["metric"]["state"] for series in found) == sorted(AWKWARD)
