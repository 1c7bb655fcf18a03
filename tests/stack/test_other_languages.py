"""The Collector counts a real TypeScript agent from its spans, and leaves ours alone."""

import shutil
import sys
from pathlib import Path

import pytest
import yaml

from agent_otel.telemetry import catalog
from stack.native import ROOT, program
from tests.stack.clients import agent_environment, counted, eventually, finish, value
from tests.support.model_script import Call, Fail, Say, Tokens, Use
from tests.support.model_server import ModelServer

# A run of ours, around a span that a framework makes of the same run.
PYTHON_AGENT = """
import agent_otel as ao
from opentelemetry import trace
ao.setup()
own = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"}
with ao.Run("support"), trace.get_tracer("framework").start_as_current_span("run", attributes=own):
    pass
"""


@pytest.fixture(scope="module")
def served(layout, watchers, tmp_path_factory):
    """The tokens that the model gave to 6 runs with a failed call each, and 6 runs that failed."""
    directory = tmp_path_factory.mktemp("typescript")
    (directory / "node_modules").symlink_to(program("ai-sdk", "node_modules"))
    agent = shutil.copy(Path(__file__).with_name("typescript_agent.mjs"), directory)
    for watcher in watchers.values():
        eventually(
            lambda url=watcher.url: value(url, "count_over_time(agent_otel:addresses[1m]) > 3")
        )
    finish([sys.executable, "-c", PYTHON_AGENT], agent_environment(layout, "python"))
    with ModelServer() as model:
        scripts = [
            model.script(
                Use(Call("search", fails=True), Call("search", fails=False)),
                Say("done", tokens=Tokens(input=600_000 + n, output=7, cached=100)),
            )
            for n in range(6)
        ]
        scripts += [model.script(Fail()) for _ in range(6)]
        env = agent_environment(layout, "typescript", OTEL_EXPORTER_OTLP_TIMEOUT="60000")
        finish(["node", agent, model.url, *(script.prompt for script in scripts)], env)
    return sum((script.total for script in scripts), Tokens())


def test_totals_equal_the_models_ledger(served, watcher):
    expected = {
        "runs": 12,
        "run_failures": 6,
        "tool_calls": 12,
        "tool_failures": 6,
        "model_calls": 18,
        "model_errors": 6,
        "unpriced_calls": 12,
        "input_tokens": served.input,
        "output_tokens": served.output,
        "cached_tokens": served.cached,
    }

    def check():
        assert {of: value(watcher.url, counted("typescript", of)) for of in expected} == expected

    eventually(check)


def test_the_failure_and_token_alerts_fire(served, watcher):
    def check():
        assert {alert["labels"]["alertname"] for alert in watcher.alerts_for("typescript")} >= {
            "AgentRunFailureRateHigh",
            "AgentToolFailureRateHigh",
            "AgentModelErrorRateHigh",
            "AgentSpendHigh",
        }

    eventually(check)


def test_a_process_with_our_library_counts_once(served, watcher):
    eventually(lambda: value(watcher.url, 'sum(agent_otel_runs_total{job="typescript"})'))
    assert value(watcher.url, 'sum(agent_otel_runs_total{job="python"})') == 1


def test_the_collectors_metrics_are_declared_as_the_librarys_are():
    config = yaml.safe_load((ROOT / "collector-config.yaml").read_text())
    ours = {metric.name: metric for metric in catalog.METRICS}
    for made in config["connectors"]["signal_to_metrics"]["spans"]:
        metric = ours[made["name"]]
        assert {each["key"] for each in made["attributes"]} == set(metric.labels)
        assert made.get("histogram", {}).get("buckets", []) == list(metric.buckets)
        assert made["description"] == metric.help
