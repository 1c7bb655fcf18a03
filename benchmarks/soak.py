"""Many runs into the real Collector, with the shipped config. The counts are read from there."""

import json
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

from prometheus_client.parser import text_string_to_metric_families
from stack.native import HOST, PORTS, Layout, loopback

from benchmarks.contest import environment
from benchmarks.overhead import SPANS
from benchmarks.own_loop import INPUT_TOKENS, MODEL_CALLS

COUNTS = "{:,} ok, {:,} failed, {:,} cancelled; {:,} tokens; {:,} tool calls; {} open"
ACCEPTED = "otelcol_receiver_accepted_spans"
STEADY_RATE, STEADY_SECONDS = 200, 20
OUTAGE_RUNS_A_MINUTE, OUTAGE_SECONDS, SECONDS_AROUND_OUTAGE = 20, 300, 30


class Discard(BaseHTTPRequestHandler):
    """Stands where Jaeger would, which keeps every trace in memory."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *args):
        pass


@contextmanager
def collector():
    with ExitStack() as probes:
        sockets = {name: probes.enter_context(socket.create_server((HOST, 0))) for name in PORTS}
        ports = {name: probe.getsockname()[1] for name, probe in sockets.items()}
    with (
        TemporaryDirectory() as data,
        ThreadingHTTPServer((HOST, ports["JAEGER_OTLP_PORT"]), Discard) as sink,
    ):
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        layout = Layout(Path(data), ports)
        try:
            with layout.collector() as server:
                yield layout, server
        finally:
            sink.shutdown()


def total(url, name, **labels):
    with loopback.open(f"{url}/metrics", timeout=60) as response:
        families = text_string_to_metric_families(response.read().decode())
        return sum(
            int(sample.value)
            for family in families
            for sample in family.samples
            if sample.name.removesuffix("_total") == name
            and labels.items() <= sample.labels.items()
        )


def interrupt(layout, server, seconds):
    """Stops the Collector once spans arrive. Returns those it took, as its count starts again."""
    accepted = partial(total, layout.url("COLLECTOR_METRICS_PORT"), ACCEPTED)
    # Runs are seconds apart, and a run's spans arrive together: stop just after some have.
    while (before := accepted()) < 2 * SPANS:
        time.sleep(0.05)
    server.stop()
    time.sleep(seconds)
    server.start()
    return before


def drive(environments, runs, per_second, outage=0):
    with collector() as (layout, server):
        python = environments / "agent-otel/bin/python"
        with subprocess.Popen(
            [python, "-m", "benchmarks.soak_agent", "soak", str(runs), str(per_second)],
            env=environment(OTEL_EXPORTER_OTLP_ENDPOINT=layout.url("OTLP_HTTP_PORT")),
            stdout=subprocess.PIPE,
        ) as agent:
            before_outage = interrupt(layout, server, outage) if outage else 0
            output = agent.stdout.read()
        ours, its = layout.url("AGENT_METRICS_PORT"), layout.url("COLLECTOR_METRICS_PORT")
        counted = [
            *(total(ours, "agent_otel_runs", outcome=o) for o in ("ok", "error", "cancelled")),
            total(ours, "gen_ai_client_inference_usage_input_tokens"),
            total(ours, "gen_ai_execute_tool_duration_seconds_count"),
            total(ours, "agent_otel_runs_active"),
        ]
        tokens, tool_calls = runs * MODEL_CALLS * INPUT_TOKENS, runs * (MODEL_CALLS - 1)
        return json.loads(output) | {
            "exact": counted == [runs * 8 // 10, runs // 10, runs // 10, tokens, tool_calls, 0],
            "counted": counted,
            "delivered": before_outage + total(its, ACCEPTED),
            "dropped": total(ours, "agent_otel_telemetry_dropped", signal="traces"),
        }


def soak(environments, runs):
    seen = drive(environments, runs, 0)
    title = f"{runs:,} runs, 1,000 at a time ({runs / seen['seconds']:,.0f} a second)"
    yield f"{title}: counters", COUNTS.format(*seen["counted"]), "exact", seen["exact"]

    resident = seen["resident"]
    warm = len(resident) // 5
    growth = max(resident[warm:]) - max(resident[: warm + 1])
    figure = f"{growth:+.1f} MB after the first fifth; peak {max(resident):.0f} MB"
    yield "Resident memory", figure, "under 10 MB of growth", growth < 10

    spans = "{delivered:,} delivered, {dropped:,} counted as dropped"
    all_accounted_for = seen["delivered"] + seen["dropped"] == runs * SPANS
    yield "Spans", spans.format(**seen), f"{runs * SPANS:,} in all", all_accounted_for

    runs = STEADY_RATE * STEADY_SECONDS
    seen = drive(environments, runs, STEADY_RATE)
    rate = runs / seen["seconds"]
    met = seen["exact"] and seen["delivered"] == runs * SPANS and rate > STEADY_RATE * 0.98
    title = f"A steady {rate:.0f} runs a second for {seen['seconds']:.0f} s"
    figure = f"{spans.format(**seen)}; {seen['cpu'] / runs * 1000:.1f} ms of CPU a run"
    yield title, figure, f"none dropped at {STEADY_RATE}", met


def outage(environments):
    runs = (OUTAGE_SECONDS + 2 * SECONDS_AROUND_OUTAGE) * OUTAGE_RUNS_A_MINUTE // 60
    seen = drive(environments, runs, OUTAGE_RUNS_A_MINUTE / 60, OUTAGE_SECONDS)
    title = f"{runs} runs, {OUTAGE_RUNS_A_MINUTE} a minute, the Collector stopped for "
    title += f"{OUTAGE_SECONDS // 60} minutes"
    figure = "{delivered:,} spans delivered, {dropped:,} counted as dropped; ".format(**seen)
    figure += COUNTS.format(*seen["counted"])
    met = seen["exact"] and seen["delivered"] == runs * SPANS
    yield title, figure, f"all {runs * SPANS} spans, and exact counters", met
