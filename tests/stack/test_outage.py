import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stack.native import Layout, loopback
from tests.stack.clients import (
    CAPTURING,
    agent_environment,
    eventually,
    finish,
    free_ports,
    query,
    running,
    trace,
    workload,
)
from tests.stack.watching import watching

# One run of two spans for each line of input, with no flush: the sender must come back by itself.
RUN_ON_REQUEST = """
import sys
import agent_otel as ao

ao.setup()
for _ in sys.stdin:
    with ao.Run("support") as run, ao.ToolCall("search"):
        print(run.trace_id, flush=True)
"""


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_an_agent_loses_nothing_while_the_collector_is_stopped(tmp_path, protocol):
    layout = Layout(tmp_path, free_ports())
    port = "OTLP_GRPC_PORT" if protocol == "grpc" else "OTLP_HTTP_PORT"
    variables = {
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_EXPORTER_OTLP_ENDPOINT": layout.url(port),
        "OTEL_EXPORTER_OTLP_TIMEOUT": "10",
        "OTEL_BSP_SCHEDULE_DELAY": "1000",
    }
    env = agent_environment(layout, "stopped", **variables)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    trace_ids = []

    def run_ten():
        for _ in range(10):
            print(file=agent.stdin, flush=True)
            trace_ids.append(agent.stdout.readline().strip())

    def total(name):
        with loopback.open(f"{layout.url('AGENT_METRICS_PORT')}/metrics") as response:
            families = list(text_string_to_metric_families(response.read().decode()))
        return sum(s.value for family in families for s in family.samples if s.name == name)

    def all_arrived():
        for trace_id in trace_ids:
            assert len({span["spanId"] for span in trace(jaeger.url, trace_id)}) == 2
        assert total("agent_otel_runs_total") == len(trace_ids)
        assert total("agent_otel_telemetry_dropped_total") == 0

    with (
        layout.jaeger() as jaeger,
        layout.collector() as collector,
        running([sys.executable, "-c", RUN_ON_REQUEST], env, **pipes) as agent,
    ):
        run_ten()
        eventually(all_arrived)
        collector.stop()
        run_ten()
        assert "holding telemetry" in agent.stderr.readline()  # after ten seconds
        run_ten()
        collector.start()
        eventually(all_arrived)


def test_accepted_spans_outlive_a_jaeger_outage_and_a_killed_collector(tmp_path):
    layout = Layout(tmp_path, free_ports())

    def send():
        return finish(workload("traces_of_50_spans"), agent_environment(layout, "outage")).split()

    def all_arrived():
        sizes = [len({span["spanId"] for span in trace(jaeger.url, id)}) for id in accepted]
        assert sizes == [50] * len(accepted)

    def retrying():
        assert "Will retry" in collector.log.read_text()

    def alert_is(pending):
        for watcher in watchers.values():
            assert bool(query(watcher.url, 'ALERTS{alertname="AgentTracesNotStored"}')) == pending

    with layout.collector() as collector, watching(layout, scrape_seconds=4) as watchers:
        with layout.jaeger() as jaeger:
            accepted = send()
            eventually(all_arrived)
        accepted += send()
        eventually(retrying)
        eventually(lambda: alert_is(pending=True))
        collector.kill()
        collector.start()
        accepted += send()
        with jaeger:
            assert len(accepted) == 60
            eventually(all_arrived)
            eventually(lambda: alert_is(pending=False))


def test_a_backlog_of_long_conversations_is_sent_in_parts_that_jaeger_takes(tmp_path):
    layout = Layout(tmp_path, free_ports())
    env = agent_environment(layout, "backlog", **CAPTURING)
    with layout.collector() as collector:
        trace_id = finish(workload("long_conversations"), env).strip()
        collector.kill()
        with layout.jaeger() as jaeger:
            collector.start()

            def all_arrived():
                if "Dropping data" in collector.log.read_text():
                    pytest.fail("the Collector gave up on some spans")
                spans = trace(jaeger.url, trace_id)
                assert len({span["spanId"] for span in spans if len(str(span)) > 50_000}) == 500

            eventually(all_arrived)
