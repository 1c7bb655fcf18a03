"""What can be known about the Kubernetes files without a cluster."""

import http.client
import re
import subprocess
import sys

import pytest
import yaml

from stack.native import HOST, ROOT, Layout, program
from tests.stack.clients import free_ports

CONNECTIONS = "stack/kubernetes/config/connections.yaml"


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def seconds(duration):
    return int(duration[:-1]) * {"s": 1, "m": 60}[duration[-1]]


@pytest.fixture(scope="module", params=["plain", "sampling"])
def objects(request, tmp_path_factory):
    """What `kubectl apply -k` would send, by kind and name."""
    directory = tmp_path_factory.mktemp("kubernetes")
    subprocess.run([sys.executable, "-m", "agent_otel", "stack", directory], check=True)
    if request.param == "sampling":
        file = directory / "kustomization.yaml"
        file.write_text(file.read_text().replace("# components:", "components:"))
    command = [program("kubectl-1.34.3", "kubectl"), "kustomize", directory]
    built = yaml.load_all(subprocess.check_output(command, env={}), yaml.CSafeLoader)
    objects = {(each["kind"], each["metadata"]["name"]): each for each in built}
    assert (("StatefulSet", "sampler") in objects) == (request.param == "sampling")
    return objects


@pytest.fixture(scope="module")
def pods(objects):
    return {
        name: each["spec"]["template"]["spec"]
        for (kind, name), each in objects.items()
        if kind in ("StatefulSet", "Deployment")
    }


def mounted(objects, pod):
    """The text of each file that the pod's container is given, by path."""
    volumes, files = {volume["name"]: volume for volume in pod["volumes"]}, {}
    for mount in pod["containers"][0]["volumeMounts"]:
        volume = volumes.get(mount["name"], {})
        if "configMap" in volume:
            data = objects["ConfigMap", volume["configMap"]["name"]]["data"]
        elif "secret" in volume:
            data = objects["Secret", volume["secret"]["secretName"]]["data"]
        else:
            continue
        files |= {f"{mount['mountPath']}/{name}": text for name, text in data.items()}
    return files


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_every_object_fits_its_schema(objects, version):
    from kubernetes_validate import validate

    for each in objects.values():
        assert validate(each, version, strict=True) == version


def test_the_servers_run_as_they_do_under_compose(pods):
    services = read("docker-compose.yml")["services"]
    assert set(pods) - {"sampler"} == set(services) - {"demo", "volume-owner"}
    for name, pod in pods.items():
        (container,) = pod["containers"]
        assert container["image"] == services[name.replace("sampler", "collector")]["image"]
        if name != "sampler":
            env = {each["name"]: each["value"] for each in container.get("env", [])}
            assert env == services[name].get("environment", {})
        if name in ("prometheus", "alertmanager"):
            assert container["args"] == services[name]["command"]


def test_no_container_runs_as_root(pods):
    for pod in pods.values():
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["containers"][0]["securityContext"]["allowPrivilegeEscalation"] is False


def test_every_config_and_dashboard_is_mounted(objects, pods):
    for pod in pods.values():
        named = re.findall(r"--config[.\w]*=(\S+)", " ".join(pod["containers"][0].get("args", [])))
        assert set(named) <= set(mounted(objects, pod))
    dashboards = {f"/etc/dashboards/{path.name}" for path in ROOT.glob("dashboards/*.json")}
    assert dashboards < set(mounted(objects, pods["grafana"]))


def test_each_collector_accepts_its_merged_configs(objects, pods, tmp_path):
    for name in {"collector", "sampler"} & set(pods):
        files, arguments = mounted(objects, pods[name]), []
        for index, argument in enumerate(pods[name]["containers"][0]["args"]):
            (tmp_path / str(index)).write_text(files[argument.removeprefix("--config=")])
            arguments.append(f"--config={tmp_path}/{index}")
        subprocess.run(
            [program("collector", "collector"), "validate", *arguments], env={}, check=True
        )


def test_prometheus_differs_from_compose_only_in_finding_each_pod(objects, pods):
    ours = yaml.safe_load(mounted(objects, pods["prometheus"])["/etc/alerts/prometheus.yml"])
    ports = {
        port["name"]: port["containerPort"] for port in pods["collector"]["containers"][0]["ports"]
    }
    for job in ours["scrape_configs"]:
        del job["kubernetes_sd_configs"]
        (keep,) = job.pop("relabel_configs")
        job["static_configs"] = [{"targets": [f"collector:{ports[keep['regex']]}"]}]
    assert ours == read("alerts/prometheus.yml")


def test_a_collector_is_counted_before_its_first_request_and_after_its_last(pods):
    scrape = seconds(read("alerts/prometheus.yml")["global"]["scrape_interval"])
    rules = max(seconds(group["interval"]) for group in read("alerts/rules.yml")["groups"])
    grpc = read(CONNECTIONS)["receivers"]["otlp"]["protocols"]["grpc"]
    connection = seconds(grpc["keepalive"]["server_parameters"]["max_connection_age"])
    discovery = 15  # for a change to reach Prometheus or the Service
    (container,) = pods["collector"]["containers"]
    assert container["readinessProbe"]["initialDelaySeconds"] > discovery + scrape + rules
    sleep = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert sleep > discovery + connection + scrape + rules
    assert pods["collector"]["terminationGracePeriodSeconds"] > sleep


def test_no_agent_keeps_a_connection_to_a_collector_that_has_left_the_service(tmp_path):
    layout = Layout(tmp_path, free_ports())
    with layout.collector(CONNECTIONS):
        connection = http.client.HTTPConnection(HOST, layout.ports["OTLP_HTTP_PORT"])
        connection.request("POST", "/v1/metrics", b"{}", {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            assert (response.status, response.will_close) == (200, True)
