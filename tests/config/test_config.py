"""Config files: what is accepted, and what the message says when one is not."""

from pathlib import Path

import pytest

from monitor.cli.main import main
from monitor.config.load import load_config, load_monitors
from monitor.errors import InputError
from monitor.events import DAY, HOUR

EXAMPLES = sorted((Path(__file__).parents[2] / "config").glob("*.yaml"))
TOP = "kafka: {bootstrap_servers: 'kafka:9092'}\n"


@pytest.fixture
def write(tmp_path):
    def write(monitor="", top=TOP):
        path = tmp_path / "config.yaml"
        path.write_text(f"{top}monitors:\n  - name: m\n    topic: t\n    {monitor}\n")
        return path

    return write


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_are_valid(path, capsys):
    assert main(["check", "--config", str(path)]) == 0
    assert "is valid" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("fields: {label: y.*}", "fields.score needs a * too"),
        ("fields: {score: a.*.b.*}", "more than one * or slice"),
        ("fields: {score: *.score}", "starts with @ or * in quotes"),
        ("fields: {id: @key}", "starts with @ or * in quotes"),
        ("defaults: {label: maybe}", "must be one of the classes"),
        ("labels: {topic: l, wait: 1h, fields: {label: y.*}, retract: {op: d}}", "id of its own"),
        ("defaults: {weight: 1}", "needs fields.weight"),
        ("labels: {topic: l, wait: 1h, retract: {a: {op: d}}}", "such as a.op"),
    ],
)
def test_paths_and_defaults_that_cannot_work_are_refused(write, capsys, text, words):
    assert main(["check", "--config", str(write(text))]) == 2
    assert words in capsys.readouterr().err


def test_defaults(write, tmp_path):
    config = load_config(write())
    (monitor,) = config.monitors
    assert (config.listen, config.state_dir) == ("127.0.0.1:8947", str(tmp_path / "state"))
    assert [(w, w.events, w.duration) for w in monitor.windows] == [
        ("10000", 10_000, 0),
        ("1h", 0, HOUR),
        ("24h", 0, DAY),
    ]
    assert monitor.alerts.false_alarm_every == 90 * DAY


@pytest.mark.parametrize(
    ("text", "read", "expected"),
    [
        ("where: {country: NO, v: 1.10}", lambda m: m.where, {"country": "NO", "v": "1.10"}),
        ("where: {v: [a, 010]}", lambda m: m.where, {"v": ("a", "010")}),
        ("positive_label: yes", lambda m: m.positive_label, "yes"),
        ("threshold: 1e-3", lambda m: m.threshold, 0.001),
        ("threshold: -.5", lambda m: m.threshold, -0.5),
        ("baseline: {id: 2026-03-01}", lambda m: m.baseline.id, "2026-03-01"),
        (
            "alerts: {min_drop: {score_drift: 0.2, flag_rate: 0.5}}",
            lambda m: (m.alerts.min_drop, m.alert_metrics),
            ({"score_drift": 0.2, "flag_rate": 0.5}, ["roc_auc", "precision", "recall"]),
        ),
        ("baseline:", lambda m: m.baseline.learn, None),
        ("segment_by: user.country", lambda m: m.segment_labels, ["user_country"]),
        ("segment_by: [state, reason]", lambda m: m.segment_labels, ["state", "reason"]),
        ("windows: 1h30m", lambda m: m.windows[0].duration, 1.5 * HOUR),
        ("windows: [50_000]", lambda m: m.windows[0].events, 50_000),
    ],
)
def test_values_mean_what_was_written(write, text, read, expected):
    assert read(load_config(write(text)).monitors[0]) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("treshold: 0.5", ["monitors[0]", "'treshold'", "Did you mean 'threshold'"]),
        ("alerts: {metric: [f1]}", ["monitors[0].alerts", "Did you mean 'metrics'"]),
        ("alerts: {metrics: [auc]}", ["alerts.metrics", "Did you mean 'roc_auc'"]),
        ("alerts: {metrics: [mcc]}", ["cannot have an alert"]),
        ("alerts: {floor: {recall: 60}}", ["alerts.floor", "<= 1"]),
        ("alerts: {min_drop: {scoredrift: 0.2}}", ["Did you mean 'score_drift'"]),
        ("alerts: {floor: {score_drift: 0.2}}", ["alerts.floor", "unknown metric"]),
        ("alerts: {no_data_after: 60}", ["no_data_after", "not a duration"]),
        ("threshold: high", ["threshold", "not a number"]),
        ("threshold: nan", ["threshold", "finite"]),
        ("windows: [1 hour]", ["windows[0]", "1 hour"]),
        ("windows: [0]", ["less than one event"]),
        ("windows: [1h, 60m]", ["same length"]),
        ("windows: [99999999999]", ["at most 10,000,000"]),
        ("segment_by: [window]", ["reserved"]),
        ("segment_by: [a.b, a_b]", ["'a_b'"]),
        ("max_segments: 1000000", ["max_segments", "10000"]),
        ("topic: u", ["line 5", "'topic' is set twice"]),
        ("negative_label: no", ["needs positive_label"]),
        ("baseline: {learn: 5000, file: a.csv}", ["not both"]),
        ("labels: {topic: l}", ["labels", "wait"]),
        ("labels: {topic: l, wait: 1d, mature_after: 2d}", ["mature_after"]),
        ("format: JSON", ["format", "'JSON'", "Did you mean 'json'", "avro"]),
        ("fields: [score]", ["fields", "expected keys with values, got a list"]),
        ("label: outcome", ["unknown key 'label'", "under 'fields'"]),
        ("fields: {score: p[1]}", ["line 5", "scores.1"]),
        ("segment_by: a, b", ["segment_by", "brackets"]),
        ("segment_by: [namespace]", ["reserved"]),
        ("windows: {a: 1h}", ["windows", "dash"]),
        ("where: {model: {name: a}}", ["where.model", "such as model.name"]),
        ("where: {model: []}", ["where.model", "matches no event"]),
        ("where: {model:fraud}", ["line 5", "space after each colon"]),
        ("labels: {topic: a b, wait: 1d}", ["labels.topic", "only letters"]),
        ('challengers: {"\\ud800": v2}', ["challengers", "printable"]),
        ("fields: {score: 'a\"b'}", ["fields.score"]),
        ("where: {a: ${NOT_SET_ANYWHERE}}", ["not valid YAML"]),
        ("where: {a: '${NOT_SET_ANYWHERE}'}", ["NOT_SET_ANYWHERE is not set"]),
        ("\n  - {name: m, topic: u}", ["monitors[1].name", "twice"]),
        ("\n\tthreshold: 1", ["line 6", "tabs"]),
    ],
)
def test_a_mistake_is_named_with_its_place(write, text, words, capsys):
    assert main(["check", "--config", str(write(text))]) == 2
    message = capsys.readouterr().err
    assert all(word in message for word in words), message


def test_secrets_come_from_the_environment_or_a_file(write, tmp_path, monkeypatch):
    monkeypatch.setenv("WATCHER", "ops")
    (tmp_path / "password").write_text("0123 ${kept}\n")
    config = load_config(
        write(top=TOP + "http:\n  username: ${WATCHER}\n  password: ${file:password}\n")
    )
    assert (config.http.username, config.http.password) == ("ops", "0123 ${kept}")
    assert "0123" not in repr(config)


@pytest.mark.parametrize("secret", ["*hunter2", "!hunter2", "'hunter2", "a: hunter2"])
def test_a_syntax_error_does_not_quote_the_line(write, secret):
    with pytest.raises(InputError, match="not valid YAML") as error:
        load_config(write(top=TOP + f"http:\n  password: {secret}\n"))
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("entry", ["password:hunter2", "password=hunter2", "password: a,hunter2"])
@pytest.mark.parametrize("section", ["http: {%s}", "  client: {sasl_plain_%s}"])
def test_a_secret_that_yaml_takes_for_a_key_is_not_quoted(write, section, entry, capsys):
    path = write(top=f"kafka:\n  bootstrap_servers: k\n{section % entry}\n")
    assert main(["check", "--config", str(path)]) == 2
    message = capsys.readouterr().err
    assert "line 3" in message and "hunter2" not in message


def test_a_users_own_key_is_never_a_path(write):
    top = "kafka: {bootstrap_servers: k, oauth: {token_file: t, extensions: {profile: ml}}}\n"
    assert load_config(write(top=top)).kafka.oauth.extensions == {"profile": "ml"}


def test_offline_work_needs_no_kafka_secrets(write):
    path = write(top="kafka:\n  bootstrap_servers: ${NOT_SET_ANYWHERE}\n")
    assert load_monitors(path)[0].name == "m"


def test_aliases_that_explode_are_refused(write):
    levels = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, 12)]
    top = "kafka:\n  bootstrap_servers: k\n  client:\n    " + "\n    ".join(["a0: &a0 x", *levels])
    with pytest.raises(InputError, match="more than 200,000 values"):
        load_config(write(top=top + "\n"))


@pytest.mark.parametrize(
    "line", ["fields:\n      score:\xa0p", "fields:\n\xa0\xa0score: p", "windows:\n      -\xa01h"]
)
def test_a_no_break_space_that_leaves_valid_yaml_is_named(write, line):
    with pytest.raises(InputError, match="line 6 has a no-break space"):
        load_config(write(line))


def test_a_no_break_space_within_a_value_is_text(write):
    (monitor,) = load_monitors(write("where: {city: New\xa0York, note: ':\xa0'}"))
    assert monitor.where == {"city": "New\xa0York", "note": ":\xa0"}
