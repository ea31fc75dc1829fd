"""The shipped files, read by the tools that they are for."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml

from monitor.config.load import load_config
from tests.support.daemon import scorewatch
from tests.support.needs import program
from tests.support.prometheus import DEPLOY, ROOT, RULES_FILE

CONFIGS = [ROOT / "config/compose.yaml", *sorted(DEPLOY.glob("**/config.yaml"))]
ALERTMANAGER = DEPLOY / "alertmanager/alertmanager.yml"


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def built(folder):
    return list(yaml.safe_load_all(output(program("kustomize"), "build", folder)))


@pytest.fixture(scope="module")
def services():
    return yaml.safe_load(output(program("docker-compose"), "config", cwd=ROOT))["services"]


@pytest.fixture(scope="module")
def manifests():
    return {item["kind"]: item for item in built(DEPLOY / "kubernetes/base")}


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: str(path.relative_to(ROOT)))
def test_config_is_valid(path):
    done = scorewatch("check", "--config", path)
    assert done.returncode == 0, done.stderr


def test_compose_pins_images_and_publishes_on_loopback_only(services):
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"]), name
        for port in service.get("ports", []):
            assert port["host_ip"] == "127.0.0.1" and "healthcheck" in service, name
        for volume in service.get("volumes", []):
            if volume["type"] == "bind":
                assert volume["read_only"] and (ROOT / volume["source"]).exists(), name


def test_compose_services_fit_together(services):
    from monitor.cli.demo import MONITOR

    config = load_config(ROOT / "config/compose.yaml")
    (monitor,) = config.monitors
    for key in ("topic", "fields", "segment_by", "baseline"):
        assert getattr(monitor, key) == getattr(MONITOR, key)
    broker = config.kafka.bootstrap_servers
    assert f"://{broker}," in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert {broker, monitor.topic} <= set(services["topic"]["command"])
    assert services["events"]["command"] == ["demo", "--produce-to", broker]
    mounts = {volume["target"]: volume["type"] for volume in services["scorewatch"]["volumes"]}
    assert mounts[config.state_dir] == "volume"

    listening = {f"{n}:{p['target']}" for n, s in services.items() for p in s.get("ports", [])}
    listening.add(services["receiver"]["entrypoint"][-1].replace("0.0.0.0", "receiver"))
    assert config.listen.replace("0.0.0.0", "scorewatch") in listening
    source = DEPLOY / "grafana/provisioning/datasources/prometheus.yaml"
    for path in (DEPLOY / "prometheus/prometheus.yml", ALERTMANAGER, source):
        named = set(re.findall(r"\w+:\d{4}\b", path.read_text()))
        assert named and named <= listening, path


def test_the_prometheus_rule_holds_the_rules_file(manifests):
    assert manifests["PrometheusRule"].keys() == {"apiVersion", "kind", "metadata", "spec"}
    assert manifests["PrometheusRule"]["spec"] == yaml.safe_load(RULES_FILE.read_text())


def test_manifests_fit_together(manifests):
    pod = manifests["StatefulSet"]["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    (port,) = container["ports"]
    config = yaml.safe_load(manifests["ConfigMap"]["data"]["config.yaml"])
    assert config["listen"] == f"0.0.0.0:{port['containerPort']}"
    mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
    (claim,) = manifests["StatefulSet"]["spec"]["volumeClaimTemplates"]
    assert mounts[config["state_dir"]] == claim["metadata"]["name"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    user = pod["spec"]["securityContext"]["runAsUser"]
    assert user and f"\nUSER {user}:" in (DEPLOY / "Dockerfile").read_text()

    service, scraping = manifests["Service"], manifests["ServiceMonitor"]["spec"]
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert scraping["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert scraping["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert f'absent(up{{job="{service["metadata"]["name"]}"}})' in RULES_FILE.read_text()


@pytest.mark.parametrize("folder", ["base", "scale-out"])
def test_only_prometheus_may_connect_to_any_pod(folder):
    items = built(DEPLOY / "kubernetes" / folder)
    (policy,) = (item["spec"] for item in items if item["kind"] == "NetworkPolicy")
    (rule,) = policy["ingress"]
    (peer,) = rule["from"]
    assert peer["podSelector"].keys() == {"matchExpressions"}  # as written, with no label added
    assert "prometheus" in peer["podSelector"]["matchExpressions"][0]["values"]
    pods = [i["spec"]["template"] for i in items if i["kind"] in ("StatefulSet", "Deployment")]
    assert pods
    for pod in pods:
        assert policy["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert rule["ports"] == [{"port": pod["spec"]["containers"][0]["ports"][0]["name"]}]


def test_the_documented_overlay_builds(tmp_path):
    (overlay,) = re.findall(
        r"```yaml\n(# kustomization.yaml.*?)```", (ROOT / "docs/deploy.md").read_text(), re.S
    )
    shutil.copytree(DEPLOY, tmp_path / "scorewatch/deploy")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/kustomization.yaml").write_text(overlay)
    (tmp_path / "mine/config.yaml").write_text("mine")
    items = {item["kind"]: item for item in built(tmp_path / "mine")}
    pod = items["StatefulSet"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["image"] == "registry.example.com/ml/scorewatch:1"
    assert pod["volumes"][0]["configMap"]["name"] == items["ConfigMap"]["metadata"]["name"]
    assert items["ConfigMap"]["data"] == {"config.yaml": "mine"}
    assert items["PrometheusRule"]["metadata"]["labels"]["release"] == "prometheus"


def test_alertmanager_accepts_its_config():
    assert "SUCCESS" in output(program("amtool"), "check-config", ALERTMANAGER)


@pytest.mark.parametrize(
    ("alert", "severity", "receivers"),
    [
        ("ModelDecay", "critical", "retrain,pager"),
        ("SegmentDecay", "critical", "pager"),
        ("NoData", "critical", "pager"),
        ("ExplainedDrop", "warning", "team"),
        ("SegmentExplainedDrop", "warning", "team"),
        ("ScoreDrift", "warning", "team"),
    ],
)
def test_only_overall_decay_retrains(alert, severity, receivers):
    command = [program("amtool"), "config", "routes", "test", f"--config.file={ALERTMANAGER}"]
    labels = [f"alertname=Scorewatch{alert}", f"severity={severity}"]
    assert output(*command, *labels).split()[0] == receivers


def test_systemd_accepts_the_unit(tmp_path):
    unit = (DEPLOY / "systemd/scorewatch.service").read_text()
    path = tmp_path / "scorewatch.service"
    path.write_text(unit.replace("/opt/scorewatch/bin/scorewatch", sys.executable))  # must exist
    assert path.name not in output(program("systemd-analyze"), "verify", path)
    (name,) = re.findall(r"^StateDirectory=(.*)", unit, re.M)
    assert load_config(DEPLOY / "systemd/config.yaml").state_dir == f"/var/lib/{name}"


def test_a_wheel_built_from_what_the_image_copies_has_every_package_file(tmp_path):
    copies = re.findall(r"^COPY ([^-].*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.M)
    admitted = (ROOT / ".dockerignore").read_text().splitlines()
    for name in " ".join(copies).split():
        assert f"!{name}" in admitted
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, tmp_path / name, ignore=lambda *_: ["__pycache__"])
        else:
            shutil.copy(ROOT / name, tmp_path)
    shutil.copy(ROOT / ".gitignore", tmp_path)  # in a clone, the build leaves out what this names
    files = {str(p.relative_to(tmp_path)) for p in tmp_path.glob("monitor/**/*") if p.is_file()}
    output(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=tmp_path)
    (wheel,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files
    assert "monitor/py.typed" in files
