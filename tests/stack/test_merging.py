"""The real Collector adds up deltas exactly. That rests on internals of its exporter."""

import random
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1 import metrics_pb2 as otlp
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from stack.native import Layout, loopback
from tests.stack.clients import free_ports

DELTA, CUMULATIVE = otlp.AGGREGATION_TEMPORALITY_DELTA, otlp.AGGREGATION_TEMPORALITY_CUMULATIVE
SENDERS = 1000


def export(number, service, temporality=DELTA, environment="prod", usd=None):
    """Senders differ in clock, library version and number type. Each spends $1 or $0.25."""
    request = ExportMetricsServiceRequest()
    resource = request.resource_metrics.add()
    for key, text in {
        "service.name": service,
        "service.instance.id": str(number),
        "deployment.environment.name": environment,
    }.items():
        resource.resource.attributes.add(key=key).value.string_value = text
    scope = resource.scope_metrics.add(schema_url=f"schema/{number % 3}")
    scope.scope.name, scope.scope.version = f"library{number % 2}", str(number % 5)
    scope.scope.attributes.add(key="build").value.int_value = number % 7
    start = random.randrange(10**18)
    times = {"start_time_unix_nano": start, "time_unix_nano": start + 1}

    cost = scope.metrics.add(name="agent_otel.cost.usd").sum
    cost.is_monotonic, cost.aggregation_temporality = True, temporality
    usd = usd or (1 if number % 2 else 0.25)
    point = cost.data_points.add(**times, **{"as_int" if type(usd) is int else "as_double": usd})
    point.attributes.add(key="tenant").value.string_value = "ab"[number % 4 // 2]
    duration = scope.metrics.add(name="gen_ai.execute_tool.duration", unit="s").histogram
    duration.aggregation_temporality = temporality
    point = duration.data_points.add(
        **times, count=3, sum=4, explicit_bounds=[1], bucket_counts=[1, 2]
    )
    point.exemplars.add(as_double=0.5, trace_id=(number + 1).to_bytes(16), time_unix_nano=start)
    scope.metrics.add(name="agent_otel.runs.active").gauge.data_points.add(**times, as_int=1)
    return request.SerializeToString()


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    layout = Layout(tmp_path_factory.mktemp("merging"), free_ports())
    with layout.collector():
        yield layout


def send(layout, *bodies):
    def post(body):
        url = layout.url("OTLP_HTTP_PORT") + "/v1/metrics"
        loopback.open(Request(url, body, {"Content-Type": "application/x-protobuf"})).close()

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(post, bodies))


def samples(layout, service, name):
    url = layout.url("AGENT_METRICS_PORT") + "/metrics"
    with loopback.open(Request(url, headers={"Accept": "application/openmetrics-text"})) as page:
        families = text_string_to_metric_families(page.read().decode())
    found = (sample for family in families for sample in family.samples)
    return [one for one in found if one.name == name and one.labels["job"] == service]


def values(layout, service, name, *by):
    found = samples(layout, service, name)
    return sorted((*map(one.labels.get, by), one.value) for one in found)


def test_concurrent_senders_add_up_exactly_and_keep_their_own_gauges(collector):
    # Protobuf messages join by concatenation. Long requests overlap more in the exporter.
    send(collector, *(export(number, "fleet") * 20 for number in range(SENDERS)))
    assert values(collector, "fleet", "agent_otel_cost_usd_total", "tenant", "instance") == [
        ("a", None, 6250),
        ("b", None, 6250),
    ]
    buckets = values(collector, "fleet", "gen_ai_execute_tool_duration_seconds_bucket", "le")
    assert buckets == [("+Inf", 60_000), ("1.0", 20_000)]
    assert len(samples(collector, "fleet", "agent_otel_runs_active")) == SENDERS


def test_environments_and_cumulative_senders_stay_apart(collector):
    totals = [export(number, "mixed", CUMULATIVE) for number in (0, 1)]
    deltas = [export(5, "mixed", environment=name) for name in ("prod", "prod", "test")]
    send(collector, *totals, *totals, *deltas)
    found = samples(collector, "mixed", "agent_otel_cost_usd_total")
    labels = ("deployment_environment_name", "instance", "agent_otel_merged")
    assert {tuple(map(one.labels.get, labels)): one.value for one in found} == {
        ("prod", "0", None): 0.25,
        ("prod", "1", None): 1,
        ("prod", None, "true"): 2,
        ("test", None, "true"): 1,
    }


def test_a_delta_below_zero_or_not_a_number_leaves_the_total_alone(collector):
    for usd in (250, -1, -0.5, float("nan"), 1):
        send(collector, export(0, "odd", usd=usd))
    assert values(collector, "odd", "agent_otel_cost_usd_total") == [(251,)]


def test_the_latest_exemplar_is_served(collector):
    for number in range(3):
        send(collector, export(number, "traced"))
    found = samples(collector, "traced", "exemplars_gen_ai_execute_tool_duration_seconds_bucket")
    assert [int(one.exemplar.labels["trace_id"], 16) for one in found if one.exemplar] == [3]
