"""Prometheus and the dashboards hold the true numbers, by every path."""

from contextlib import ExitStack

import pytest

from tests.alerting.grafana import fill_in, targets
from tests.stack.clients import (
    agent_environment,
    eventually,
    finish,
    query,
    running,
    value,
    workload,
)

PATHS = ["http", "grpc", "scrape"]
TRUE_TOTALS = {
    'agent_otel_runs_total{outcome="ok"}': 1,
    'agent_otel_runs_total{outcome="error"}': 0,
    "agent_otel_runs_active{}": 0,
    "agent_otel_plans_total{}": 2,
    'agent_otel_plan_rejections_total{rejected_by="critic"}': 1,
    'agent_otel_tool_failures_total{gen_ai_tool_name="search", error_type="TimeoutError"}': 1,
    'agent_otel_tool_rejections_total{gen_ai_tool_name="refund", rejected_by="limit"}': 1,
    'agent_otel_cost_usd_total{gen_ai_request_model="m"}': 3.125,
    "gen_ai_execute_tool_duration_seconds_count{}": 2,
    "gen_ai_client_inference_duration_seconds_count{}": 100,
    "gen_ai_client_inference_usage_input_tokens_total{}": 100_000,
    "gen_ai_client_inference_usage_output_tokens_total{}": 1000,
    "gen_ai_client_inference_usage_cache_read_input_tokens_total{}": 25_000,
    "gen_ai_invoke_agent_inference_calls_sum{}": 100,
    "gen_ai_invoke_agent_tool_calls_sum{}": 3,
}
TRUE_FIGURES = {
    "overview/Runs/A": 1,
    "overview/Failed runs/A": 0,
    "overview/Spend/A": 3.125,
    "tools-and-plans/Tool calls/A": 2,
    "tools-and-plans/Failed tool calls/A": 0.5,
    "tools-and-plans/Rejected tool calls/A": 1,
    "tools-and-plans/Rejected plans/A": 0.5,
    "models-and-cost/Input tokens/A": 100_000,
    "models-and-cost/Output tokens/A": 1000,
    "models-and-cost/Cache share/A": 0.25,
    "models-and-cost/Unpriced calls/A": 0,
    "models-and-cost/Cost by agent and model/A": 3.125,
}


@pytest.fixture(scope="module", autouse=True)
def agents(layout, watchers, scraped):
    settings = {
        "http": {},
        "grpc": {
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
            "OTEL_EXPORTER_OTLP_ENDPOINT": layout.url("OTLP_GRPC_PORT"),
        },
        "scrape": scraped("totals-scrape"),
    }
    with ExitStack() as processes:
        for path in PATHS:
            env = agent_environment(layout, f"totals-{path}", **settings[path])
            processes.enter_context(running(workload("known_totals"), env))
        finish(workload("eight_workers"), agent_environment(layout, "workers"))
        yield


def panel(watcher, name, service):
    # A graph's point covers a minute, and these runs may be older than that.
    expr = targets()[name]["expr"]
    return value(watcher.url, fill_in(expr.replace("$__interval", "$__range"), service))


@pytest.mark.parametrize("path", PATHS)
def test_prometheus_holds_the_true_totals(watcher, path):
    def check():
        scope = f'{{job="totals-{path}", gen_ai_agent_name="support", '
        found = {
            selector: value(watcher.url, f"sum({selector.replace('{', scope)})")
            for selector in TRUE_TOTALS
        }
        assert found == TRUE_TOTALS

    eventually(check)


@pytest.mark.parametrize("path", PATHS)
def test_panels_show_the_true_figures(watcher, path):
    service = f"totals-{path}"

    def check():
        assert {name: panel(watcher, name, service) for name in TRUE_FIGURES} == TRUE_FIGURES
        assert 0.32 < panel(watcher, "models-and-cost/Model call duration/A", service) < 0.64
        assert 409.6 < panel(watcher, "overview/Run duration/B", service) < 900

    eventually(check)


def test_every_path_gives_the_same_series(watcher):
    def series(path):
        found = query(watcher.url, f'{{job="totals-{path}", __name__=~"(agent_otel|gen_ai)_.+"}}')
        labels = [result["metric"] for result in found]
        for metric in labels:
            for label in ("job", "instance", "collector", "service_name"):
                metric.pop(label, None)
            if "le" in metric:
                metric["le"] = float(metric["le"])
        return {tuple(sorted(metric.items())) for metric in labels}

    def check():
        assert series("http") == series("grpc") == series("scrape") != set()

    eventually(check)


def test_eight_forked_workers_and_their_parent_add_up_exactly(watcher):
    # They have exited, perhaps minutes ago.
    def check():
        runs = query(
            watcher.url, 'last_over_time(agent_otel_runs_total{job="workers", outcome="ok"}[1h])'
        )
        assert sorted(float(result["value"][1]) for result in runs) == sorted([4, *range(1, 9)])
        recent = 'max_over_time(agent_otel:recent{job="workers", of="runs"}[1h])'
        assert value(watcher.url, recent) == 40
        assert panel(watcher, "overview/Runs/A", "workers") == 40
        assert panel(watcher, "models-and-cost/Input tokens/A", "workers") == 4000

    eventually(check)
