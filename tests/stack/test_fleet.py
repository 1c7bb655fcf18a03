"""Deltas on the real servers: the fleet benchmark at a small size, and exemplars."""

import time

from benchmarks import fleet_counts
from benchmarks.fleet_stack import Stack
from tests.alerting.grafana import fill_in, targets
from tests.stack.clients import agent_environment, eventually, finish, get, trace, workload
from tests.stack.watching import RELEASES


def test_counts_stay_exact_as_collectors_share_traffic_and_are_replaced_or_killed():
    for result, target, is_met in fleet_counts.replace_and_kill(20, seconds=2, releases=RELEASES):
        assert is_met, f"{result}, but expected: {target}"


def test_a_graph_s_exemplar_opens_the_trace_of_a_process_that_sent_deltas(layout):
    env = agent_environment(
        layout, "deltas", OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE="delta"
    )
    for _ in range(2):  # A total keeps its exemplars until something is added to it.
        finish(workload("one_success"), env)
    expr = fill_in(targets()["overview/Run duration/C"]["expr"], "deltas")
    with Stack() as stack:
        flag = "--enable-feature=exemplar-storage"
        url = stack.prometheus([layout], "groups: []", 2, flag).url + "/api/v1/query_exemplars"

        def resolves():
            found = get(url, query=expr, start=time.time() - 600, end=time.time())["data"]
            assert found
            exemplar = found[0]["exemplars"][0]["labels"]
            spans = trace(layout.url("JAEGER_UI_PORT"), exemplar["trace_id"])
            assert exemplar["span_id"] in {span["spanId"] for span in spans}

        eventually(resolves)
