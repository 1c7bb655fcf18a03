"""Real runs through a load-balancing Collector and two real tail samplers."""

import json
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.request import Request

import pytest

from stack.native import Layout, loopback
from tests.stack.clients import agent_environment, eventually, exposed, finish, free_ports, running
from tests.support.otlp_receiver import OtlpReceiver

RUNS = [sys.executable, str(Path(__file__).with_name("sampled_runs.py"))]


def own(layouts, name):
    """The total of one of the Collectors' own metrics."""
    return sum(exposed(each.url("COLLECTOR_METRICS_PORT"), f"otelcol_{name}") for each in layouts)


def send_a_go_agents_run(layout):
    def attribute(key, text):
        return [{"key": key, "value": {"stringValue": text}}]

    span = {"traceId": "1" * 32, "spanId": "1" * 16, "name": "invoke_agent"}
    span["attributes"] = attribute("gen_ai.operation.name", "invoke_agent")
    resource = {"attributes": attribute("telemetry.sdk.language", "go")}
    body = {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span]}]}]}
    url = f"{layout.url('OTLP_HTTP_PORT')}/v1/traces"
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    loopback.open(request).close()


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    front, *back = (Layout(tmp_path_factory.mktemp("tier"), free_ports()) for _ in range(3))
    balancer = front.collector("stack/sampling/balancer.yaml")
    balancer.env["SAMPLERS"] = json.dumps([each.address("OTLP_GRPC_PORT") for each in back])
    samplers = [each.collector("stack/sampling/sampler.yaml") for each in back]

    def all_judged():
        accepted = own([front], "receiver_accepted_spans")
        assert own(back, "receiver_accepted_spans") == accepted
        assert own(back, "processor_tail_sampling_new_trace_id_received") == own(
            back, "processor_tail_sampling_global_count_traces_sampled"
        )
        assert own([front, *back], "exporter_queue_size") == 0

    def retried():
        assert "Will retry" in balancer.log.read_text()

    with ExitStack() as stack:
        store = stack.enter_context(OtlpReceiver())
        for sampler in samplers:
            sampler.env |= {"SAMPLER_WAIT": "3s", "JAEGER_OTLP_URL": store.endpoint}
        stack.enter_context(balancer)
        stack.enter_context(samplers[0])
        env = agent_environment(front, "sampled", OTEL_BSP_SCHEDULE_DELAY="600000")
        patient = env | {"AGENT_OTEL_STALL_SECONDS": "3600"}
        agent = stack.enter_context(running([*RUNS, "mixed"], patient, stdout=subprocess.PIPE))
        traces = json.loads(agent.stdout.readline())
        # One sampler starts late, so its share has to wait in the first tier.
        eventually(retried)
        stack.enter_context(samplers[1])
        send_a_go_agents_run(front)
        traces |= json.loads(finish([*RUNS, "stalled"], env | {"AGENT_OTEL_STALL_SECONDS": "1"}))
        for _ in range(2):
            eventually(all_judged)
            agent.stdin.write(b"\n")
            agent.stdin.flush()
            assert agent.stdout.readline()
        eventually(all_judged)
        kept = defaultdict(Counter)
        for span in store.spans:
            kept[span.trace_id][span.name.split()[0]] += 1
        return SimpleNamespace(
            kept={kind: [kept[trace_id] for trace_id in ids] for kind, ids in traces.items()},
            received=[own([each], "receiver_accepted_spans") for each in back],
            counted=[
                exposed(each.url("AGENT_METRICS_PORT"), "agent_otel_runs_total")
                for each in (front, *back)
            ],
        )


@pytest.mark.parametrize(
    ("kind", "others"),
    [
        ("failed", {"execute_tool": 1}),
        ("stopped", {"execute_tool": 1}),
        ("failed call", {"execute_tool": 1}),
        ("rejected call", {"execute_tool": 1}),
        ("rejected in a framework's span", {"node": 1}),
        ("stalled", {"agent_otel.stalled": 1}),
        # These fail only after two of the samplers' waits have passed.
        ("long", {"execute_tool": 2}),
        ("outlives its request", {"execute_tool": 2, "POST": 1}),
    ],
)
def test_a_run_that_went_wrong_is_kept_whole_and_once(sampled, kind, others):
    assert sampled.kept[kind] == [{"invoke_agent": 1} | others] * 8


def test_a_run_that_starts_after_its_request_was_dropped_is_kept(sampled):
    runs = [spans - Counter(POST=1) for spans in sampled.kept["queued"]]
    assert runs == [{"invoke_agent": 1, "execute_tool": 1}] * 8


def test_a_share_of_the_rest_is_kept_whole_with_its_late_scores(sampled):
    kept = [spans for spans in sampled.kept["healthy"] if spans]
    assert 0 < len(kept) < 30
    assert kept == [{"invoke_agent": 1, "execute_tool": 1, "score": 1}] * len(kept)


def test_both_samplers_work(sampled):
    assert all(sampled.received)


def test_the_first_tier_counts_every_run_and_the_samplers_none(sampled):
    in_python, in_go = sum(map(len, sampled.kept.values())), 1
    assert sampled.counted == [in_python + in_go, 0, 0]
