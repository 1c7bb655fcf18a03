"""One stack for the whole session: a Collector and Jaeger, watched by both Prometheus releases."""

import json
import shutil
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stack.native import HOST, ROOT, Layout
from tests.stack.clients import free_port, free_ports

RELEASES = ["prometheus", "prometheus-2.42"]
STALLED_SECONDS = 60

# All that differs from the shipped files: less waiting, and a receiver.
SHORTENED = {
    "prometheus.yml": {"15s": "10s"},
    "rules.yml": {
        "interval: 15s": "interval: 5s",
        "for: 1m": "for: 5s",
        'expr: "204.8"': 'expr: "25.6"',
        'expr: "300"': f'expr: "{STALLED_SECONDS}"',
    },
    "alertmanager.yml": {
        "group_wait: 30s": "group_wait: 1s",
        "group_interval: 5m": "group_interval: 3s",
        "# webhook_configs:": "webhook_configs:",
        "#   - url: YOUR_WEBHOOK_URL": "  - url: {webhook}",
    },
}
SCRAPED_AGENTS = """
  - job_name: scraped
    file_sd_configs:
      - files: ["{targets}/*.json"]
"""


@dataclass
class Watcher:
    """A Prometheus with no feature flags, and what its Alertmanager has sent to the webhook."""

    url: str
    notified: list

    def alerts_for(self, service):
        return [alert for alert in self.notified if alert["labels"].get("job") == service]


@contextmanager
def webhook(alerts):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            alerts.extend(json.loads(body)["alerts"])
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()


def shortened_alerts(directory, webhook_url, targets):
    shutil.copytree(ROOT / "alerts", directory)
    for name, changes in SHORTENED.items():
        text = (directory / name).read_text()
        for shipped, short in changes.items():
            assert shipped in text
            text = text.replace(shipped, short.format(webhook=webhook_url))
        if name == "prometheus.yml":
            text += SCRAPED_AGENTS.format(targets=targets)
        (directory / name).write_text(text)
    return directory


@pytest.fixture(scope="session")
def layout(tmp_path_factory):
    layout = Layout(tmp_path_factory.mktemp("stack"), free_ports())
    (layout.data / "targets").mkdir()
    with layout.jaeger(), layout.collector():
        yield layout


@pytest.fixture(scope="session")
def watchers(layout):
    watchers = {}
    with ExitStack() as servers:
        for release in RELEASES:
            data, notified = layout.data / release, []
            url = servers.enter_context(webhook(notified))
            ports = layout.ports | {
                "PROMETHEUS_PORT": free_port(),
                "ALERTMANAGER_PORT": free_port(),
            }
            own = Layout(
                data, ports, shortened_alerts(data / "alerts", url, layout.data / "targets")
            )
            servers.enter_context(own.alertmanager())
            prometheus = servers.enter_context(own.prometheus(package=release))
            watchers[release] = Watcher(prometheus.url, notified)
        yield watchers


@pytest.fixture(params=RELEASES)
def watcher(request, watchers):
    return watchers[request.param]


@pytest.fixture(scope="session")
def scraped(layout):
    """Has both Prometheus servers scrape a service, and returns the agent's settings for that."""

    def add_target(service):
        port = free_port()
        target = [{"targets": [f"{HOST}:{port}"], "labels": {"job": service}}]
        (layout.data / f"targets/{service}.json").write_text(json.dumps(target))
        return {"OTEL_EXPORTER_PROMETHEUS_PORT": str(port)}

    return add_target
