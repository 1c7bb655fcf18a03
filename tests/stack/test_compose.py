"""What can be known about the containers without a Docker engine."""

import json
import re
import subprocess
import sys

import pytest

from stack.native import ROOT, program


def services_in(directory):
    compose = program("docker-compose-5.5.1", "docker-compose")
    command = [compose, "--profile", "demo", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=directory))["services"]


@pytest.fixture(scope="module")
def services():
    return services_in(ROOT)


def test_what_agent_otel_stack_writes_is_valid_too(services, tmp_path):
    subprocess.run([sys.executable, "-m", "agent_otel", "stack", tmp_path], check=True)
    assert set(services_in(tmp_path)) == set(services) - {"demo"}


def test_only_the_documented_ports_are_published_and_only_on_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    published = {(port["host_ip"], int(port["published"]), port["target"]) for port in ports}
    assert published == {("127.0.0.1", n, n) for n in (3000, 4317, 4318, 9090, 9093, 16686)}


def test_images_are_pinned_and_match_the_programs_that_the_tests_run(services):
    images = {name: service["image"] for name, service in services.items() if name != "demo"}
    tags = {name: re.fullmatch(r".+:v?(\d+\.\d+\.\d+)", image)[1] for name, image in images.items()}
    _, minor, patch = tags["prometheus"].split(".")
    for name, module in {
        "collector": f"go.opentelemetry.io/collector/otelcol v{tags['collector']}",
        "alertmanager": f"github.com/prometheus/alertmanager v{tags['alertmanager']}",
        "prometheus": f"github.com/prometheus/prometheus v0.3{minor}.{patch}",
    }.items():
        assert module in (ROOT / "stack" / name / "go.mod").read_text()


def test_every_host_that_a_config_names_is_a_service(services):
    configs = [
        "alerts/prometheus.yml",
        "collector-config.yaml",
        "dashboards/provisioning/datasources/agent-otel.yml",
        "docker-compose.yml",
    ]
    text = re.sub(r"#.*", "", "\n".join((ROOT / name).read_text() for name in configs))
    hosts = set(re.findall(r'(?:http://|\[")([a-z-]+):\d+', text)) - {"localhost"}
    assert hosts == {"alertmanager", "collector", "jaeger", "prometheus"} <= set(services)


@pytest.mark.parametrize(
    ("server", "config"), [("collector", "collector-config.yaml"), ("jaeger", "stack/jaeger.yaml")]
)
def test_the_defaults_that_the_containers_use_are_valid(server, config):
    command = [program(server, server), "validate", f"--config={config}"]
    subprocess.run(command, cwd=ROOT, env={}, check=True)


def test_each_example_receiver_is_valid_once_uncommented_and_filled_in(tmp_path):
    text = (ROOT / "alerts/alertmanager.yml").read_text().replace("    # ", "    ")
    config = tmp_path / "alertmanager.yml"
    config.write_text(re.sub(r"YOUR_\w*URL", "http://127.0.0.1/", text))
    subprocess.run([program("alertmanager", "amtool"), "check-config", config], check=True)
