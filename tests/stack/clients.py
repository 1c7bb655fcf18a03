"""The ways in which the tests talk to the servers, and start agents."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode

from stack.native import PORTS, ROOT, loopback
from tests.support.otlp_receiver import clean_env, free_port

PATIENCE = 240
CAPTURING = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT": "SPAN_ONLY"}


def free_ports():
    return {name: free_port() for name in PORTS}


def eventually(check):
    """Repeats `check` until its assertions hold, and returns its result."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def get(url, **query):
    try:
        with loopback.open(f"{url}?{urlencode(query)}", timeout=PATIENCE) as response:
            return json.load(response)
    except HTTPError as error:
        with error:
            kind = AssertionError if error.code == 404 else RuntimeError
            raise kind(f"{error.code} from {url}: {error.read()}") from None


def query(prometheus, expr):
    return get(f"{prometheus}/api/v1/query", query=expr)["data"]["result"]


def value(prometheus, expr):
    (result,) = query(prometheus, expr) or [None]
    assert result, f"nothing for {expr}"
    return float(result["value"][1])


def counted(service, of):
    """A query for all that the rules have counted so far."""
    return f'sum(sum_over_time(agent_otel:new{{job="{service}", of="{of}"}}[1h]))'


def exposed(url, name):
    """The sum of a metric's series on a server's own metrics page."""
    with loopback.open(f"{url}/metrics", timeout=PATIENCE) as response:
        lines = response.read().decode().splitlines()
    ours = (line for line in lines if line.startswith((f"{name}{{", f"{name} ")))
    return sum(float(line.rpartition(" ")[2]) for line in ours)


def spans_in(answer):
    resources = answer["result"]["resourceSpans"]
    return [span for r in resources for scope in r["scopeSpans"] for span in scope["spans"]]


def trace(jaeger, trace_id):
    return spans_in(get(f"{jaeger}/api/v3/traces/{trace_id}"))


def agent_environment(layout, service, **variables):
    """Every agent sends only to the test's own Collector, whatever the developer's shell says."""
    return clean_env() | {
        "OTEL_SERVICE_NAME": service,
        "OTEL_EXPORTER_OTLP_ENDPOINT": layout.url("OTLP_HTTP_PORT"),
        "OTEL_EXPORTER_OTLP_TIMEOUT": "60",
        "OTEL_METRIC_EXPORT_INTERVAL": "5000",
        "OTEL_BSP_SCHEDULE_DELAY": "5000",
        "OTEL_BLRP_SCHEDULE_DELAY": "5000",
        "AGENT_OTEL_EXIT_TIMEOUT": "60",
        **variables,
    }


def workload(name):
    return [sys.executable, str(Path(__file__).with_name("workloads.py")), name]


def finish(command, env):
    """Runs an agent to its end, and returns what it printed."""
    result = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True, input="")
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextmanager
def running(command, env, **options):
    with subprocess.Popen(command, env=env, cwd=ROOT, stdin=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.kill()
