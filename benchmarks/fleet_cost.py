"""Prometheus's CPU time for rules and dashboards, over a history of a live stack's series."""

import json
import re
import signal
import struct
import subprocess
import time
from functools import cache
from urllib.request import Request

import yaml
from stack.native import ROOT, loopback

from benchmarks.fleet_senders import post, simulated
from benchmarks.fleet_stack import Stack, api, number, wait

STEP = 15
# Prometheus takes no sample that is over an hour older than its newest.
HOUR = 3600 // STEP - 1
RISING = re.compile(r"_(total|count|sum|bucket)$|^agent_otel:(total|merged$)")


def committed(commit, path):
    return subprocess.check_output(["git", "show", f"{commit}:{path}"], cwd=ROOT, text=True)


def series_of(prometheus):
    """Each series' labels and value. A record of gains has all that it has gained."""
    found = api(prometheus, "query", query='{__name__=~".+", __name__!~"agent_otel:new.*"}')
    series = [(one["metric"], float(one["value"][1])) for one in found]
    for name in ("agent_otel:new", "agent_otel:new:by_label", "agent_otel:new:durations"):
        found = api(prometheus, "query", query=f"sum_over_time({name}[1h])")
        series += [(one["metric"] | {"__name__": name}, float(one["value"][1])) for one in found]
    return series


def one_cumulative_process(*rules):
    """Its series, scraped and recorded, under each of these rules files."""
    with Stack() as stack:
        collector = stack.layout()
        stack.enter_context(collector.collector())
        post(collector, simulated("wide", "cumulative", "process"))
        servers = [stack.prometheus([collector], each, 2) for each in rules]
        for server in servers:
            wait(lambda s=server: number(s, "max(count_over_time(agent_otel:new[1h]))") >= 3)
        return [series_of(server) for server in servers]


def copies(series, processes):
    for labels, value in series:
        if labels.get("instance") == "process":
            yield from ((labels | {"instance": str(n)}, value) for n in range(processes))
        else:
            yield labels, value


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(tag, data):
    return bytes([tag << 3 | 2]) + _varint(len(data)) + data


class History(Stack):
    """A Prometheus that scrapes nothing, and holds `steps` samples of each series, up to now."""

    def __init__(self, series, steps):
        super().__init__()
        self._series, self._steps = series, steps

    def __enter__(self):
        self._layout = self.layout()
        self._rules, self._log = self._layout.alerts / "rules.yml", self._layout.data / "queries"
        config = {"global": {"query_log_file": str(self._log)}, "rule_files": [str(self._rules)]}
        (self._layout.alerts / "prometheus.yml").write_text(json.dumps(config))
        self._rules.write_text("groups: []")
        server = self._layout.prometheus("--web.enable-remote-write-receiver")
        self._server = server.start()
        self.callback(server.kill)
        self._end = int(time.time())
        try:
            self._write()
        except BaseException:
            self.close()
            raise
        return self

    def _write(self):
        """By remote write, whose few protobuf fields are spelt out here."""
        times = [b"\x10" + _varint((self._end - STEP * n) * 1000) for n in range(self._steps)][::-1]

        @cache
        def label(name, text):
            return _field(1, _field(1, name.encode()) + _field(2, text.encode()))

        @cache
        def samples(value, rises, every):
            values = (struct.pack("<Bd", 9, value * (1 + n * rises)) for n in range(self._steps))
            return b"".join(
                [_field(2, v + t) for v, t in zip(values, times, strict=True)][::-every][::-1]
            )

        body = bytearray()
        for labels, value in self._series:
            name = labels["__name__"]
            rises = bool(RISING.search(name)) and labels.get("of") not in ("up", "start")
            every = 8 if name.endswith(":durations") and "agent_otel_merged" not in labels else 1
            named = b"".join(label(*pair) for pair in sorted(labels.items()))
            body += _field(1, named + samples(value, rises, every))
            if len(body) > 4_000_000:
                self._post(body)
                body.clear()
        self._post(body or _field(1, b""))

    def _post(self, body):
        as_snappy_literal = _varint(len(body)) + struct.pack("<BI", 252, len(body) - 1) + body
        headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
        loopback.open(
            Request(f"{self._server.url}/api/v1/write", as_snappy_literal, headers)
        ).close()

    def _cpu(self):
        with loopback.open(f"{self._server.url}/metrics") as page:
            text = page.read().decode()
        if re.search(r"(?m)^prometheus_rule_evaluation_failures_total\S+ [^0]", text):
            raise RuntimeError(f"a rule failed: {self._server.log.read_text()[-2000:]}")
        return float(re.search(r"(?m)^process_cpu_seconds_total (\S+)", text)[1])

    def rules_cost(self, rules, evaluations):
        """CPU seconds in each 15. Each group runs alone: to warm up, then `evaluations` times."""
        costs = []
        # The first group goes last, since unloading it withdraws series that the others read.
        for group in yaml.safe_load(rules)["groups"][::-1]:
            # The query log shows when this last rule has run.
            marker = {"record": "evaluated", "expr": str(10**6 + len(costs))}
            alone = group | {"interval": "500ms", "rules": [*group["rules"], marker]}
            self._rules.write_text(yaml.safe_dump({"groups": [alone]}))
            self._server.process.send_signal(signal.SIGHUP)
            first, before = self._after(marker, 1)
            last, after = self._after(marker, first + evaluations)
            share = STEP / {"15s": 15, "2m": 120}[group["interval"]]
            costs.append((after - before) / (last - first) * share)
        return sum(costs)

    def _after(self, marker, evaluations):
        while (done := self._log.read_text().count(f'"query":"{marker["expr"]}"')) < evaluations:
            time.sleep(0.03)
        return done, self._cpu()

    def dashboard_cost(self, dashboard):
        """CPU seconds for every panel's query over the last hour, as Grafana would ask."""
        variables = {"__range_s": 3600, "__range": "1h", "__interval_ms": 60_000}
        variables |= {"__interval": "1m", "label": "job"}
        hour = {"start": self._end - 3600, "end": self._end, "step": 60}
        before = self._cpu()
        for panel in json.loads(dashboard)["panels"]:
            for target in panel["targets"]:
                query = re.sub(r"\$(\w+)", lambda m: str(variables.get(m[1], ".*")), target["expr"])
                if target.get("instant"):
                    api(self._server, "query", query=query, time=self._end)
                else:
                    api(self._server, "query_range", query=query, **hour)
        return self._cpu() - before
