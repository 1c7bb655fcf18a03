"""Both Prometheus releases, each with the shipped rules, an Alertmanager and a webhook."""

import json
import re
import shutil
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from stack.native import HOST, ROOT, Layout, Server
from tests.stack.clients import query
from tests.support.otlp_receiver import free_port

RELEASES = ["prometheus", "prometheus-2.42"]
STALLED_SECONDS = 60

# All that differs from the shipped files: less waiting, and a receiver.
SHORTENED = {
    "prometheus.yml": {"15s": "{scrape}s"},
    "rules.yml": {
        "interval: 15s": "interval: {evaluate}s",
        "interval: 2m": "interval: {scrape}s",
        "for: 1m": "for: 5s",
        'expr: "204.8"': 'expr: "25.6"',
        'expr: "300"': f'expr: "{STALLED_SECONDS}"',
    },
    "alertmanager.yml": {
        "group_wait: 30s": "group_wait: 1s",
        "group_interval: 5m": "group_interval: 3s",
        "# webhook_configs:": "webhook_configs:",
        "#   - url: YOUR_WEBHOOK_URL": "  - url: {webhook}",
        "YOUR_SLACK_WEBHOOK_URL": "{slack}",
    },
}
SCRAPED_AGENTS = """
  - job_name: scraped
    file_sd_configs:
      - files: ["{targets}/*.json"]
        refresh_interval: 10s
"""


@dataclass
class Watcher:
    """A Prometheus with no feature flags, and what its Alertmanager has sent to each receiver."""

    prometheus: Server
    notified: list
    slack: list

    @property
    def url(self):
        return self.prometheus.url

    def alerts_for(self, service):
        return [alert for alert in self.notified if alert["labels"].get("job") == service]

    def assert_never_alerted(self, service):
        assert query(self.url, f'last_over_time(ALERTS{{job="{service}"}}[1h])') == []  # or pending
        assert self.alerts_for(service) == []


@contextmanager
def webhook(received, key):
    """Adds to `received` what each post lists under `key`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.extend(json.loads(body)[key])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"ok")  # as Slack answers

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()


def shortened_alerts(directory, **values):
    shutil.copytree(ROOT / "alerts", directory)
    for name, changes in SHORTENED.items():
        text = (directory / name).read_text()
        for shipped, short in changes.items():
            assert shipped in text
            text = text.replace(shipped, short.format(**values))
        if name == "alertmanager.yml":
            text = re.sub(
                r"(?m)^    # (?=slack_configs)(.+\n)+", lambda m: m[0].replace("# ", ""), text
            )
        if name == "prometheus.yml":
            text += SCRAPED_AGENTS.format(**values)
        (directory / name).write_text(text)
    return directory


@contextmanager
def watching(layout, scrape_seconds=10):
    """A `Watcher` of this layout's Collector for each release."""
    targets, watchers = layout.data / "targets", {}
    targets.mkdir()
    with ExitStack() as servers:
        for release in RELEASES:
            data, notified, slack = layout.data / release, [], []
            alerts = shortened_alerts(
                data / "alerts",
                webhook=servers.enter_context(webhook(notified, "alerts")),
                slack=servers.enter_context(webhook(slack, "attachments")),
                targets=targets,
                scrape=scrape_seconds,
                evaluate=scrape_seconds // 2,
            )
            ports = {"PROMETHEUS_PORT": free_port(), "ALERTMANAGER_PORT": free_port()}
            own = Layout(data, layout.ports | ports, alerts)
            servers.enter_context(own.alertmanager())
            prometheus = servers.enter_context(own.prometheus(package=release))
            watchers[release] = Watcher(prometheus, notified, slack)
        yield watchers


def scrape(layout, service, port=None):
    """Has the watchers scrape a service, and returns the agent's settings for that."""
    port = port or free_port()
    draft = layout.data / f"targets/{service}.draft"
    draft.write_text(json.dumps([{"targets": [f"{HOST}:{port}"], "labels": {"job": service}}]))
    draft.replace(draft.with_suffix(".json"))
    return {"OTEL_EXPORTER_PROMETHEUS_PORT": str(port)}
