"""`promtool test rules` cases. Each checks exactly which alerts fire at every minute."""

import re
import subprocess
from dataclasses import dataclass, field

import pytest
import yaml

from tests.support.needs import program
from tests.support.prometheus import DEPLOY, ROOT, RULES_FILE, alert_rules

MINUTES = 80
END = MINUTES + 1
JOB = {"job": "scorewatch"}


@dataclass
class Case:
    """Series have a sample a minute in promtool's notation, where `1x4` is five ones.

    `firing` maps an alert's own labels to the minutes in which it fires. Instance "a" is up and
    has the series, unless the case says otherwise.
    """

    alert: str
    series: dict[str, str]
    firing: dict[str, range | list[int]]
    text: dict[str, str] = field(default_factory=dict)  # templated annotations, as first fired
    minutes: range | tuple[int, ...] = range(END)
    also: dict[str, range] = field(default_factory=dict)  # other alerts, of the whole job


M = 'monitor="m"'
AUC = f'{M},metric="roc_auc"'
DRIFT = f'{M},metric="score_drift"'
SILENT, STALLED = f'{M},metric="no_data"', f'{M},metric="labels_stalled"'
BRAZIL, GERMANY = f'{AUC},country="BR"', f'{AUC},country="DE"'
V9 = 'version="v9"'
CANARY = f'{M},metric="canary_flag_rate",{V9}'
TOPIC = 'topic="t"'
GAP = f'{TOPIC},reason="retention"'
LAG = f'kafka_lag_events{{{TOPIC},partition="%d"}}'
REJECTED = f'events_rejected_total{{{M},reason="%s"}}'
ON = "0x9 1x9 0x60"  # from minute 10 to 19
BLIP_THEN_OFF = "1x1 0x2 1x4 0x19 1x50"  # off for 3 minutes, then from minute 10 to 29
BLIP_THEN_ON = "0x1 1x2 0x4 1x19 0x50"

CASES = {
    "decay explains itself": Case(
        "ModelDecay",
        {
            f"alert_firing{{{AUC}}}": ON,
            f"alert_value{{{AUC}}}": "_x10 0.7912x9 stale",
            f"alert_limit{{{AUC}}}": "_x10 0.85x9 stale",
            f"alert_since_timestamp_seconds{{{AUC}}}": "_x10 1700000000.25x9 stale",
            f'alert_value{{{M},metric="recall"}}': "0.1x80",
            'alert_value{monitor="other",metric="roc_auc"}': "0.2x80",
        },
        {AUC: range(10, 20)},
        {
            "summary": "m: roc_auc has decayed",
            "description": "roc_auc is significantly worse: 0.791 against 0.850, "
            "since 2023-11-14 22:13:20 +0000 UTC.",
        },
    ),
    "decay names its version": Case(
        "ModelDecay",
        {
            f"alert_firing{{{AUC},{V9}}}": ON,
            f"alert_value{{{AUC},{V9}}}": "0.7x80",
            f'alert_value{{{AUC},version="v1"}}': "0.1x80",
        },
        {f"{AUC},{V9}": range(10, 20)},
        {
            "summary": "m: roc_auc has decayed in version v9",
            "description": "roc_auc is significantly worse: 0.700.",
        },
    ),
    "a version that is gone only warns": Case(
        "RetiredVersionWorse",
        {f'explained_drop_firing{{{AUC},{V9},cause="retired_version"}}': ON},
        {f"{AUC},{V9}": range(10, 20)},
    ),
    "a canary": Case("CanaryDiffers", {f"drift_firing{{{CANARY}}}": ON}, {CANARY: range(10, 20)}),
    "decay pages without its figures": Case(
        "ModelDecay",
        {f"alert_firing{{{AUC}}}": ON},
        {AUC: range(10, 20)},
        {"summary": "m: roc_auc has decayed", "description": "roc_auc is significantly worse."},
    ),
    "decay outlasts a missed scrape and a restart": Case(
        "ModelDecay",
        {f"alert_firing{{{AUC}}}": "1x4 stale 1x3 stale _x9 1x9 0x50"},
        {AUC: range(30)},
    ),
    "decay outlasts a long outage": Case(
        "ModelDecay",
        {f"alert_firing{{{AUC}}}": "1x9 stale _x49 0x20", "up{}": "1x9 0x49 1x20"},
        {AUC: range(60)},
        also={"Down": range(15, 60)},
    ),
    "segment decay outlasts a long outage": Case(
        "SegmentDecay",
        {f"segment_alert_firing{{{BRAZIL}}}": "1x9 stale _x49 0x20", "up{}": "1x9 0x49 1x20"},
        {BRAZIL: range(60)},
        also={"Down": range(15, 60)},
    ),
    "decay outlasts a move to a new address": Case(
        "ModelDecay",
        {
            f'alert_firing{{{AUC},instance="old",pod="p"}}': "1x9 stale",
            f'alert_firing{{{AUC},instance="new",pod="q"}}': "_x14 1x25 0x40",
        },
        {AUC: range(40)},
    ),
    "a pair pages once": Case(
        "ModelDecay",
        {f"alert_firing{{{AUC}}}": ON, f'alert_firing{{{AUC},instance="b"}}': "0x10 1x9 0x60"},
        {AUC: range(10, 21)},
    ),
    "segment decay names the segment": Case(
        "SegmentDecay",
        {f"segment_alert_firing{{{BRAZIL}}}": ON, f"segment_alert_firing{{{GERMANY}}}": "0x80"},
        {BRAZIL: range(10, 20)},
        {
            "summary": "m: roc_auc has decayed in a segment",
            "description": 'roc_auc is significantly worse for country="BR".',
        },
    ),
    "a retired segment's alert ends": Case(
        "SegmentDecay",
        {f"segment_alert_firing{{{BRAZIL}}}": "1x9 stale"},
        {BRAZIL: range(24)},
        minutes=(0, 10, 23, 25, MINUTES),
    ),
    **{
        f"a drop that {cause} explains only warns": Case(
            "ExplainedDrop",
            {
                f'explained_drop_firing{{{AUC},cause="{cause}"}}': ON,
                f"alert_firing{{{AUC}}}": "0x80",
            },
            {f'{AUC},cause="{cause}"': range(10, 20)},
            {
                "summary": "m: roc_auc has dropped because the traffic changed",
                "description": f"{words} explains the drop. The model itself is no worse, so it "
                "needs no retraining.",
            },
        )
        for cause, words in [
            ("prevalence", "The share of positives"),
            ("mix", "The mix of segments"),
        ]
    },
    "an explained drop in a segment": Case(
        "SegmentExplainedDrop",
        {f"segment_explained_drop_firing{{{BRAZIL}}}": "_x10 1x9 stale"},
        {BRAZIL: range(10, 35)},
    ),
    "a baseline at chance level": Case(
        "BaselineRefused",
        {f'baseline_refused{{{M},reason="chance"}}': BLIP_THEN_ON},
        {f'{M},reason="chance"': range(20, 45)},
    ),
    "a new segment is worse": Case(
        "NewSegmentWorse",
        {f"segment_below_overall{{{BRAZIL}}}": "1x1 stale _x7 1x19 stale"},
        {BRAZIL: range(15, 45)},
    ),
    "drift": Case("ScoreDrift", {f"drift_firing{{{DRIFT}}}": ON}, {DRIFT: range(10, 20)}),
    "estimate": Case(
        "EstimatedDecay", {f"estimate_warning{{{AUC}}}": BLIP_THEN_ON}, {AUC: range(15, 45)}
    ),
    "no data is not decay": Case(
        "NoData", {f"alert_firing{{{SILENT}}}": ON}, {SILENT: range(10, 20)}
    ),
    "stalled labels are not decay": Case(
        "LabelsStalled", {f"alert_firing{{{STALLED}}}": ON}, {STALLED: range(10, 20)}
    ),
    "a worse baseline": Case(
        "BaselineWorse", {f"baseline_worse{{{AUC}}}": ON}, {AUC: range(10, 20)}
    ),
    "no baseline after a day": Case(
        "BaselineNotReady",
        {
            f'monitor_state{{{M},state="armed"}}': "0x1449 1x20",
            f'monitor_state{{{M},state="learning"}}': "1x1449 0x20",
            "up{}": "1x1470",
        },
        {M: range(1440, 1450)},
        minutes=(60, 1439, 1440, 1449, 1450),
    ),
    "a setup problem that a restart hides for a moment": Case(
        "SetupProblem",
        {f'monitor_problem{{{M},cause="inverted"}}': "1x19 0 1x8 0x50"},
        {f'{M},cause="inverted"': range(10, 35)},
    ),
    "labels in doubt are no mistake in the setup": Case(
        "EventsSetAside",
        {f'monitor_problem{{{M},cause="labels_in_doubt"}}': "0x9 1x19 0x50"},
        {f'{M},cause="labels_in_doubt"': range(10, 30)},
    ),
    "many rejected": Case(
        "ManyRejected",
        {
            f"events_total{{{M}}}": "0+900x80",
            REJECTED % "bad_score": "0+60x80",
            REJECTED % "bad_label": "0+40x80",
        },
        {M: range(6, END)},
        {
            "summary": "m: many events are rejected",
            "description": "10% of the last 15 minutes' events were unusable.",
        },
    ),
    "all rejected": Case(
        "ManyRejected",
        {f"events_total{{{M}}}": "0x80", REJECTED % "malformed": "0+100x80"},
        {M: range(6, END)},
    ),
    "tombstones and a few rejections are no fault": Case(
        "ManyRejected",
        {
            f"events_total{{{M}}}": "0+900x80",
            REJECTED % "tombstone": "0+900x80",
            REJECTED % "bad_score": "0+9x80",
        },
        {},
    ),
    "one bad record in a quiet topic is no fault": Case(
        "ManyRejected", {f"events_total{{{M}}}": "0x80", REJECTED % "malformed": "0x9 1x70"}, {}
    ),
    "many labels rejected": Case(
        "ManyLabelsRejected",
        {
            f"labels_total{{{M}}}": "0+900x80",
            f'labels_rejected_total{{{M},reason="bad_label"}}': "0+100x80",
            f'labels_rejected_total{{{M},reason="tombstone"}}': "0+500x80",
        },
        {M: range(6, END)},
        {
            "summary": "m: many labels are rejected",
            "description": "10% of the last 15 minutes' labels were unusable.",
        },
    ),
    "segments overflow": Case(
        "SegmentOverflow",
        {f"events_total{{{M}}}": "0+1000x80", f"events_overflowed_total{{{M}}}": "0+500x80"},
        {M: range(61, END)},
        {
            "summary": "m: many events have no segment of their own",
            "description": "50% of the last hour's events went to __other__.",
        },
    ),
    "a thin tail of rare segments is no fault": Case(
        "SegmentOverflow",
        {f"events_total{{{M}}}": "0+1000x80", f"events_overflowed_total{{{M}}}": "0+50x80"},
        {},
    ),
    "Kafka down": Case("KafkaDown", {"kafka_up{}": BLIP_THEN_OFF}, {"": range(15, 32)}),
    "Kafka down for a pair, with a missed scrape": Case(
        "KafkaDown",
        {"kafka_up{}": "0x2 stale 0x76", 'kafka_up{instance="b"}': "1x9 0x70"},
        {"": range(5, END)},
    ),
    **{
        f"{alert}: a pod that {story}": Case(
            alert,
            {
                f'{metric}{{{own},instance="old"}}': f"_x{10 - minutes} {bad}x{minutes - 1} stale",
                'up{instance="old"}': up,
                f"{metric}{{{own}}}": f"_x11 {1 - bad}x69",
            },
            {},
            minutes=range(24),
        )
        for alert, metric, own, bad in [
            ("KafkaDown", "kafka_up", "", 0),
            ("TopicMissing", "kafka_topic_missing", TOPIC, 1),
            ("TopicStalled", "kafka_topic_stalled", TOPIC, 1),
            ("CheckpointFailing", "checkpoint_ok", "", 0),
            ("ReloadRefused", "config_reload_ok", "", 0),
            ("SetupProblem", "monitor_problem", f'{M},cause="inverted"', 1),
        ]
        for story, minutes, up in [
            ("is unwell for 4 minutes and is replaced", 4, "1x9 stale"),
            ("is unwell once and dies", 1, "1x9 0x70"),
        ]
    },
    "an old gap is no news in a new pod": Case(
        "KafkaGap",
        {
            f'kafka_gaps_total{{{GAP},instance="old"}}': "1x99 stale",
            f"kafka_gaps_total{{{GAP}}}": "_x101 1x98 2x99",
            "up{}": "1x300",
        },
        {GAP: [*range(60), *range(200, 260)]},
        minutes=range(0, 300, 5),
    ),
    "a missing topic": Case(
        "TopicMissing", {f"kafka_topic_missing{{{TOPIC}}}": BLIP_THEN_ON}, {TOPIC: range(15, 32)}
    ),
    "a registry outage": Case(
        "TopicStalled", {f"kafka_topic_stalled{{{TOPIC}}}": BLIP_THEN_ON}, {TOPIC: range(15, 32)}
    ),
    "a large lag": Case(
        "KafkaLagging",
        {LAG % 0: "250000x29 0x50", LAG % 1: "150000x29 0x50"},
        {TOPIC: range(15, 45)},
        {
            "summary": "scorewatch is behind on topic t",
            "description": "A partition has 250k unread events, so alerts come late.",
        },
    ),
    "a small lag that grows": Case("KafkaLagging", {LAG % 0: "0+3x80"}, {TOPIC: range(25, END)}),
    "bursts and a steady small lag are no fault": Case(
        "KafkaLagging", {LAG % 0: " ".join(["500 900000 20000"] * 27), LAG % 1: "40x80"}, {}
    ),
    "the first gap": Case(
        "KafkaGap", {f"kafka_gaps_total{{{GAP}}}": "_x10 1x70"}, {GAP: range(10, 70)}
    ),
    "an old gap is no news after an outage, but a new one is": Case(
        "KafkaGap",
        {f"kafka_gaps_total{{{GAP}}}": "1x69 stale _x99 1x29 2x99", "up{}": "1x300"},
        {GAP: [*range(60), *range(200, 260)]},
        minutes=range(0, 300, 5),
    ),
    "checkpoints fail": Case(
        "CheckpointFailing", {"checkpoint_ok{}": BLIP_THEN_OFF}, {"": range(15, 32)}
    ),
    "a refused reload": Case(
        "ReloadRefused", {"config_reload_ok{}": BLIP_THEN_OFF}, {"": range(15, 30)}
    ),
    "a stuck daemon": Case(
        "Stuck",
        {"report_timestamp_seconds{}": "0+60x9 600x19 1800+60x50"},
        {"": range(16, 32)},
        {"description": "They were computed 6m 0s ago."},
    ),
    "down is not also stuck": Case(
        "Down",
        {"up{}": BLIP_THEN_OFF, "report_timestamp_seconds{}": "0+60x9 stale"},
        {"": range(15, 30)},
    ),
    "the target is gone": Case("Down", {"up{}": "1x9 stale"}, {"": range(15, END)}),
    "a pair that is down pages once": Case(
        "Down", {"up{}": "0x80", 'up{instance="b"}': "0x80"}, {"": range(5, END)}
    ),
    "one of a pair is down": Case(
        "ReplicaDown", {'up{instance="b"}': BLIP_THEN_OFF}, {'instance="b"': range(25, 30)}
    ),
}


def labels_of(text):
    return dict(re.findall(r'(\w+)="([^"]*)"', text))


def selector(labels):
    return "{" + ",".join(f'{name}="{value}"' for name, value in labels.items()) + "}"


def promtool_case(case):
    name = f"Scorewatch{case.alert}"
    rule = alert_rules()[name]
    inputs = []
    for series, values in ({"up{}": f"1x{MINUTES}"} | case.series).items():
        metric = series.partition("{")[0]
        labels = selector(JOB | {"instance": "a"} | labels_of(series))
        prefix = "" if metric == "up" else "scorewatch_"
        inputs.append({"series": prefix + metric + labels, "values": values})
    alerts = [(JOB | labels_of(own) | rule["labels"], when) for own, when in case.firing.items()]
    expected = [(labels | {"alertname": name}, when) for labels, when in alerts]
    for other, when in case.also.items():
        labels = alert_rules()[f"Scorewatch{other}"]["labels"] | {"alertname": f"Scorewatch{other}"}
        expected.append((JOB | labels, when))
    firing = [
        {
            "eval_time": f"{minute}m",
            "expr": 'sum without (alertstate) (ALERTS{alertstate="firing"})',
            "exp_samples": [
                {"labels": selector(labels), "value": 1}
                for labels, when in expected
                if minute in when
            ],
        }
        for minute in case.minutes
    ]
    texts = [
        {
            "eval_time": f"{when[0]}m",
            "alertname": name,
            "exp_alerts": [
                {"exp_labels": labels, "exp_annotations": rule["annotations"] | case.text}
            ],
        }
        for labels, when in alerts
        if case.text
    ]
    return {
        "interval": "1m",
        "input_series": inputs,
        "promql_expr_test": firing,
        "alert_rule_test": texts,
    }


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", CASES)
def test_rule(name, tmp_path):
    tests = {"rule_files": [str(RULES_FILE)], "tests": [promtool_case(CASES[name])]}
    (tmp_path / "case.yml").write_text(yaml.safe_dump(tests))
    promtool("test", "rules", tmp_path / "case.yml")


def test_prometheus_accepts_its_config_and_the_rules():
    promtool("check", "config", "--lint-fatal", DEPLOY / "prometheus/prometheus.yml")


def test_every_rule_has_a_case_in_which_it_fires():
    assert {f"Scorewatch{c.alert}" for c in CASES.values() if c.firing} == set(alert_rules())


def test_every_rule_has_a_runbook_entry():
    runbook = (ROOT / "docs/runbook.md").read_text()
    assert set(re.findall(r"^### (\w+)$", runbook, re.M)) == set(alert_rules())
    for name, rule in alert_rules().items():
        assert rule["labels"]["severity"] in ("critical", "warning")
        assert rule["annotations"].keys() == {"summary", "description", "runbook_url"}
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{name.lower()}"
