"""Real Collectors and Prometheus servers for the fleet, with the shipped config and rules."""

import json
import re
import socket
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

from stack.native import HOST, PORTS, ROOT, Layout, loopback

PATIENCE = 240


def wait(condition):
    """Whether `condition` came true in time."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.25)
    return bool(result)


def api(prometheus, path, **form):
    url = f"{prometheus.url}/api/v1/{path}"
    with loopback.open(url, urlencode(form).encode(), timeout=PATIENCE) as response:
        return json.load(response)["data"]["result"]


def number(prometheus, query):
    return sum(float(one["value"][1]) for one in api(prometheus, "query", query=query))


def shipped_rules():
    return (ROOT / "alerts/rules.yml").read_text()


class Stack(ExitStack):
    """Stops what it started, and removes its data."""

    def __init__(self):
        super().__init__()
        self._data = Path(self.enter_context(TemporaryDirectory()))
        self._ports = set()

    def layout(self):
        """A place for one more server."""
        ports = {}
        while len(ports) < len(PORTS):
            with socket.create_server((HOST, 0)) as probe:
                if (port := probe.getsockname()[1]) not in self._ports:
                    self._ports.add(port)
                    ports[list(PORTS)[len(ports)]] = port
        data = self._data / str(len(self._ports))
        (data / "alerts").mkdir(parents=True)
        return Layout(data, ports, data / "alerts")

    def prometheus(self, collectors, rules, seconds, *flags, release="prometheus"):
        """Scrapes each Collector, and evaluates every group, at intervals of `seconds`."""
        layout = self.layout()
        targets = [{"targets": [each.address("AGENT_METRICS_PORT") for each in collectors]}]
        config = {
            "global": {"scrape_interval": f"{seconds}s"},
            "rule_files": [str(layout.alerts / "rules.yml")],
            "scrape_configs": [
                {"job_name": "agents", "honor_labels": True, "static_configs": targets}
            ],
        }
        (layout.alerts / "prometheus.yml").write_text(json.dumps(config))
        rules = re.sub(r"interval: \w+", f"interval: {seconds}s", rules)
        (layout.alerts / "rules.yml").write_text(rules)
        return self.enter_context(layout.prometheus(*flags, package=release))
