import pytest

from stack.native import Layout
from tests.stack.clients import (
    CAPTURING,
    agent_environment,
    eventually,
    finish,
    free_ports,
    trace,
    workload,
)


def test_accepted_spans_outlive_a_jaeger_outage_and_a_killed_collector(tmp_path):
    layout = Layout(tmp_path, free_ports())

    def send():
        return finish(workload("traces_of_50_spans"), agent_environment(layout, "outage")).split()

    def all_arrived():
        sizes = [len({span["spanId"] for span in trace(jaeger.url, id)}) for id in accepted]
        assert sizes == [50] * len(accepted)

    def retrying():
        assert "Will retry" in collector.log.read_text()

    with layout.collector() as collector:
        with layout.jaeger() as jaeger:
            accepted = send()
            eventually(all_arrived)
        accepted += send()
        eventually(retrying)
        collector.kill()
        collector.start()
        accepted += send()
        with jaeger:
            assert len(accepted) == 60
            eventually(all_arrived)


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
