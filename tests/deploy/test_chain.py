"""From events in a broker to a page, through the daemon, Prometheus and Alertmanager."""

import json
import math
import re
from string import Template

import yaml

from monitor.events import SECOND
from tests.support.brokers import Mock
from tests.support.daemon import Daemon
from tests.support.prometheus import DEPLOY, ROOT, Monitoring, alert_rules
from tests.support.streams import Stream, as_json

DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/scorewatch.json").read_text())
(FRAUD,) = yaml.safe_load((ROOT / "config/compose.yaml").read_text())["monitors"]
JOINED = {
    "name": "joined",
    "topic": "predictions",
    "fields": {"id": "id", "timestamp": "ts"},
    "windows": FRAUD["windows"],
    "baseline": {"learn": 2000},
    "labels": {
        "topic": "labels",
        "fields": {"id": "id", "timestamp": "ts"},
        "wait": "1h",
        "mature_after": "1m",
    },
}
COUNTRIES = ["US", "DE", "BR", "IN"]
DECAYED = {"BR": 0.55, "IN": 0.55}
BATCH = 30_000  # fits in what the mock broker keeps


def test_decay_pages_once_and_resolves_and_the_dashboard_has_data(tmp_path):
    fraud, joined = Stream(rate=100), Stream(seed=1, rate=20, prevalence=0.3)

    def send(auc):
        before = daemon.ready()("events_total", monitor="fraud")
        broker.send(FRAUD["topic"], as_json(fraud.take(BATCH, auc, COUNTRIES)))
        return daemon.counted(before + BATCH, monitor="fraud")

    def statuses(receiver):
        return [notice["status"] for notice in monitoring.notices(receiver, monitor="fraud")]

    with Mock() as broker:
        for topic in (FRAUD["topic"], "predictions", "labels"):
            broker.create_topic(topic)
        with (
            Daemon(tmp_path / "daemon", broker, [FRAUD, JOINED]) as daemon,
            Monitoring(tmp_path / "monitoring", f"127.0.0.1:{daemon.port}") as monitoring,
        ):
            send_with_late_labels(broker, joined)
            send(0.85)
            send(0.85)
            monitoring.until(
                lambda: monitoring.query('scorewatch_monitor_state{state="armed"} > 0')
            )
            assert not monitoring.query('ALERTS{alertstate="firing"}')

            scrape = send(DECAYED)
            firing = scrape.all("alert_firing") + scrape.all("segment_alert_firing")
            expected = sum(sample.value for sample in firing)
            monitoring.until(
                lambda: any(len(n["alerts"]) >= expected for n in monitoring.notices("pager"))
            )
            page = "\n".join(monitoring.notices("pager")[-1]["alerts"])
            value, limit = (scrape(f"alert_{n}", metric="roc_auc") for n in ("value", "limit"))
            assert f"roc_auc is significantly worse: {value:.3f} against {limit:.3f}, since" in page
            assert set(re.findall(r'country="(\w+)"', page)) == set(DECAYED)
            monitoring.until(lambda: statuses("retrain"))

            pages = len(statuses("pager"))
            daemon.kill()
            monitoring.until(lambda: monitoring.query('ALERTS{alertname="ScorewatchDown"}'))
            daemon.start()
            monitoring.until(lambda: not monitoring.query('ALERTS{alertname="ScorewatchDown"}'))
            send_with_late_labels(broker, joined)
            check_dashboard(monitoring)
            check_rules(monitoring)
            assert statuses("pager") == ["firing"] * pages

            send(0.85)
            send(0.85)
            monitoring.until(lambda: statuses("pager")[-1] == "resolved")
            assert statuses("pager").count("resolved") == 1
            assert set(statuses("retrain")) == {"firing"}
            assert all(
                notice["group"] == {"job": "scorewatch", "monitor": "fraud"}
                for notice in monitoring.notices("pager")
            )


def send_with_late_labels(broker, stream):
    events = stream.take(6000)
    columns = events.time.tolist(), events.score.tolist(), events.label.tolist()
    rows = list(zip(*columns, strict=True))
    broker.send("predictions", [{"id": t, "score": s, "ts": t} for t, s, _ in rows])
    broker.send("labels", [{"id": t, "label": y, "ts": t + 5 * SECOND} for t, _, y in rows])


def check_dashboard(monitoring):
    """Every query has numbers for a monitor chosen as Grafana's variables would offer it."""

    def choices(name, **chosen):
        (variable,) = (v for v in DASHBOARD["templating"]["list"] if v["name"] == name)
        query = Template(variable["query"]).substitute(chosen)
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        return set(monitoring.get(f"label/{label}/values", **{"match[]": series}))

    def has_data(query):
        return any(math.isfinite(float(series["value"][1])) for series in monitoring.query(query))

    assert choices("monitor") == {"fraud", "joined"}
    assert choices("window", monitor="fraud") == set(map(str, FRAUD["windows"]))
    queries, monitor = [], "fraud"
    for panel in DASHBOARD["panels"]:
        if panel["type"] == "row":
            monitor = "joined" if "labels" in panel["title"] else "fraud"
        variables = {"monitor": monitor, "window": "1h", "__rate_interval": "5m"}
        queries += [Template(t["expr"]).substitute(variables) for t in panel.get("targets", [])]
    assert queries
    for query in queries:
        monitoring.until(lambda query=query: has_data(query), query)


def check_rules(monitoring):
    """The rules evaluate, and the metrics that they name are the daemon's."""
    for group in monitoring.get("rules")["groups"]:
        assert {rule["health"] for rule in group["rules"]} == {"ok"}, group
    named = set(re.findall(r"scorewatch_\w+", json.dumps(alert_rules())))
    only_with_their_fault = {
        "scorewatch_kafka_gaps_total",
        "scorewatch_segment_below_overall",
        "scorewatch_segment_explained_drop_firing",
    }
    assert named - set(monitoring.get("label/__name__/values")) == only_with_their_fault
