import gc
import os
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import NoOpTracerProvider
from prometheus_client import CollectorRegistry
from prometheus_client.openmetrics.exposition import generate_latest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

import agent_otel as ao
from agent_otel import kit
from agent_otel.core import registry as open_operations
from agent_otel.core.lifecycle import hooked_node, streams
from agent_otel.core.operations import base, model_call
from agent_otel.telemetry import catalog
from agent_otel.telemetry.hooks import TelemetryHooks
from agent_otel.telemetry.signals import stalls
from tests.support import conventions
from tests.telemetry import exported

INPUT = "gen_ai_client_inference_usage_input_tokens_total"
OUTPUT = "gen_ai_client_inference_usage_output_tokens_total"
TOOL_COUNT = "gen_ai_execute_tool_duration_seconds_count"


@contextmanager
def installed(tracer_provider=None, **options):
    telemetry = TelemetryHooks(
        tracer_provider=tracer_provider or TracerProvider(shutdown_on_exit=False), **options
    )
    telemetry.install(isolated=True)
    try:
        yield telemetry
    finally:
        telemetry.uninstall()


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        seconds = 1

    for module in (base, hooked_node, stalls):
        monkeypatch.setattr(module, "perf_counter_ns", lambda: Clock.seconds * 10**9)
    return Clock


def points(data, name):
    return [
        point
        for scope in data.resource_metrics[0].scope_metrics
        for metric in scope.metrics
        if metric.name == name
        for point in metric.data.data_points
    ]


def scrape(registry):
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return [sample for family in families for sample in family.samples]


def chunk(text="x", usage=None):
    choices = [{"index": 0, "delta": {"content": text}}] if text else []
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return {"object": "chat.completion.chunk", "choices": choices, "usage": counts}


def touch_every_metric():
    with ao.Run("a", hooks=(broken := ao.Hooks())):
        broken.on_end(ao.Plan)(lambda plan: 1 / 0)
        with ao.Plan() as plan:
            plan.reject(by="critic")
        for model in ("gpt-4o", "own"):
            with ao.ModelCall(model, "openai") as call:
                call.record(chunk())
                call.record(chunk())
                call.usage = ao.Usage(100, 10, 20, 30, 5)
                kit.note_retry(429)
        with ao.EmbeddingCall("text-embedding-3-small", "openai") as call:
            call.usage = ao.Usage(7)
        ao.Retrieval("manuals").call(lambda search: [])
        with ao.ToolCall("t" * 300) as tool:
            tool.fail(OSError())
        with ao.ToolCall("t") as tool:
            tool.reject(by="person")
    ao.Run("a").start().end(ao.Stop(by="budget"))
    ao.score("helpful", 1, agent="a")


def test_otlp_and_the_scrape_have_the_same_series_and_cover_the_catalog():
    reader, registry = InMemoryMetricReader(), CollectorRegistry()
    with installed(meter_provider=MeterProvider([reader])) as telemetry:
        touch_every_metric()
        telemetry.count_dropped("traces", 3)
    with installed(registry=registry) as telemetry:
        touch_every_metric()
        telemetry.count_dropped("traces", 3)
        samples = scrape(registry)
    data = reader.get_metrics_data()
    conventions.check(metrics=data)
    for metric in set(catalog.METRICS) - catalog.WITH_TRACE_IDS:  # See test_stalls.py.
        is_histogram = metric.kind == "histogram"
        by_otlp = {
            frozenset((key.replace(".", "_"), value) for key, value in point.attributes.items()): (
                point.count if is_histogram else point.value
            )
            for point in points(data, metric.name)
        }
        name = metric.prometheus_name + "_count" * is_histogram
        by_scrape = {frozenset(s.labels.items()): s.value for s in samples if s.name == name}
        assert by_otlp, metric.name
        if metric is catalog.START_TIME:
            assert by_otlp.keys() == by_scrape.keys()
        else:
            assert by_otlp == by_scrape, metric.name


def test_a_duration_lands_in_the_same_bucket_with_the_same_exemplar_both_ways(clock):
    def call():
        with ao.ToolCall("t") as tool:
            clock.seconds += 1
        return tool.trace_id

    reader, registry = InMemoryMetricReader(), CollectorRegistry()
    with installed(meter_provider=MeterProvider([reader])):
        trace_id = call()
    [point] = points(reader.get_metrics_data(), "gen_ai.execute_tool.duration")
    assert point.explicit_bounds[point.bucket_counts.index(1)] == 1.28
    assert [f"{exemplar.trace_id:032x}" for exemplar in point.exemplars] == [trace_id]
    with installed(registry=registry):
        trace_id = call()
        first = next(s for s in scrape(registry) if s.name.endswith("_bucket") and s.value)
    assert (first.labels["le"], first.exemplar.labels["trace_id"]) == ("1.28", trace_id)


def test_known_series_are_zero_as_soon_as_a_run_starts(seen):
    with ao.Run("a"):
        data = seen.metrics_data
    assert [point.value for point in points(data, "agent_otel.runs")] == [0] * 7
    assert [point.value for point in points(data, "agent_otel.plans")] == [0]
    assert points(data, "agent_otel.start.time")[0].value > 1e9
    for gauge in ("runs.active", "run.stalled", "run.calls.max"):
        assert [point.value for point in points(seen.metrics_data, f"agent_otel.{gauge}")] == [0]


def test_a_run_is_visible_while_it_is_stuck(seen, clock):
    with ao.Run("a") as run:
        with ao.ModelCall("m") as call:
            call.usage = ao.Usage(100, 10)
        with ao.ToolCall("hang"):
            clock.seconds += 400
            assert seen.metric("agent_otel_runs_active", gen_ai_agent_name="a") == 1
            assert seen.metric("agent_otel_run_stalled_seconds") == 400
            assert seen.metric("agent_otel_run_calls_max") == 2
            assert seen.metric(INPUT, gen_ai_agent_name="a") == 100
            assert seen.span("chat m").attributes["gen_ai.agent.name"] == "a"
            [start] = seen.logs
            assert (start.trace_id, start.attributes) == (run.trace_id, {"gen_ai.agent.name": "a"})


def test_waiting_for_a_person_is_neither_latency_nor_a_stall(seen, clock):
    with ao.Run("a"), ao.ToolCall("t") as tool:
        with tool.waiting():
            clock.seconds += 3600
            assert seen.metric("agent_otel_run_stalled_seconds") == 0
        clock.seconds += 2
    assert seen.metric("gen_ai_execute_tool_duration_seconds_sum") == 2
    assert seen.metric("gen_ai_invoke_agent_duration_seconds_sum") == 2
    assert seen.span("execute_tool t").attributes["agent_otel.waited_seconds"] == 3600


def test_tool_calls_that_did_not_run_to_a_result_are_not_timed(seen):
    ao.hooks.before(ao.ToolCall, "vetoed", name="guard")(lambda call: False)
    ao.hooks.around(ao.ToolCall, "cached")(lambda call, proceed: "hit")
    for name in ("vetoed", "cached", "ran"):
        with suppress(ao.Reject):
            ao.ToolCall(name).call(lambda call: "result")
    ao.ToolCall("paused").start().end(outcome="paused")
    assert seen.metric(TOOL_COUNT) == seen.metric(TOOL_COUNT, gen_ai_tool_name="ran") == 1
    assert seen.metric("agent_otel_tool_rejections_total", rejected_by="guard") == 1


@pytest.mark.parametrize(
    ("chunks", "tokens"),
    [
        ([chunk(usage=(0, 0)), chunk(usage=(0, 0)), chunk("", (10, 5))], (10, 5)),
        ([chunk(usage=(10, n)) for n in (1, 2, 3)], (10, 3)),
    ],
)
def test_streamed_usage_is_neither_lost_nor_inflated(seen, chunks, tokens):
    list(ao.ModelCall("m").call(lambda call: (item for item in chunks)))
    assert (seen.metric(INPUT), seen.metric(OUTPUT)) == tokens
    assert seen.span("chat m").attributes["gen_ai.usage.output_tokens"] == tokens[1]
    assert seen.metric("gen_ai_client_inference_time_to_first_chunk_seconds_count") == 1
    assert seen.metric("gen_ai_client_inference_time_per_output_chunk_seconds_count") == 2


@pytest.mark.parametrize("count", [None, -1, 2**70, float("nan"), "12", True, 1.5])
def test_unknown_or_nonsensical_usage_is_left_out_rather_than_zero(seen, count):
    with ao.ModelCall("gpt-4o", "openai") as call:
        call.usage = ao.Usage(count, count)
    assert not [key for key in seen.span("chat *").attributes if "usage" in key or "cost" in key]
    assert b"tokens" not in exported.metrics(seen).SerializeToString()
    assert seen.metric("agent_otel_unpriced_calls_total") == 1


def test_a_sub_agents_tokens_are_counted_once(seen):
    def call(sent, received):
        with ao.ModelCall("m") as model:
            model.usage = ao.Usage(sent, received)

    for _ in range(3):
        with ao.Run("lead"):
            call(100, 10)
            with ao.ToolCall("delegate"), ao.Run("sub"):
                call(200, 20)
    for key, per_trace in (("input_tokens", 300), ("output_tokens", 30)):
        assert sum(s.attributes.get(f"gen_ai.usage.{key}", 0) for s in seen.spans) == 3 * per_trace
    assert seen.spans[-1].attributes["agent_otel.run.input_tokens"] == 300
    assert (seen.metric(INPUT), seen.metric(OUTPUT)) == (900, 90)
    assert seen.metric(INPUT, gen_ai_agent_name="sub") == 600
    assert seen.metric("agent_otel_runs_total", gen_ai_agent_name="sub") == 3
    assert seen.metric("gen_ai_invoke_agent_inference_calls_sum", gen_ai_agent_name="lead") == 3


def test_invented_names_share_one_label_value_and_totals_hold():
    registry = CollectorRegistry()
    with installed(NoOpTracerProvider(), registry=registry):
        for n in range(5_000):
            with ao.Run("a", session_id=f"id-{n}", user_id=f"id-{n}"), ao.ToolCall(f"t{n}") as tool:
                tool.fail(ValueError(f"id-{n}"))
        samples = scrape(registry)
    failures = [sample for sample in samples if sample.name == "agent_otel_tool_failures_total"]
    assert len(failures) == 51  # Half of the values are kept for tools that are known.
    assert sum(sample.value for sample in failures) == 5_000
    assert {sample.labels["error_type"] for sample in failures} == {"ValueError"}
    assert not any("id-" in value for sample in samples for value in sample.labels.values())
    assert any(sample.labels.get("limit") == "label_values" for sample in samples)


@pytest.mark.agent_otel(label_cap=2)
def test_agents_past_the_cap_keep_their_outcomes_and_gauges(seen):
    runs = [ao.Run(name).start() for name in "abcd"]
    assert seen.metric("agent_otel_runs_active", gen_ai_agent_name="_OTHER") == 2
    for run in runs:
        run.end("failed")
    assert seen.metric("agent_otel_runs_total", gen_ai_agent_name="_OTHER", outcome="error") == 2


def test_label_sets_stay_below_the_sdks_limit_and_totals_by_agent_hold():
    reader = InMemoryMetricReader()
    with installed(NoOpTracerProvider(), meter_provider=MeterProvider([reader])):
        for agent in range(30):
            with ao.Run(f"a{agent}"):
                for tool in range(80):
                    ao.ToolCall(f"t{tool}").start().end("failed" if tool % 2 else None)
    data = reader.get_metrics_data()
    timed = points(data, "gen_ai.execute_tool.duration")
    assert len(timed) < 1_100
    last = [point for point in timed if point.attributes["gen_ai.agent.name"] == "a29"]
    assert {"error.type" in p.attributes: p.count for p in last} == {True: 40, False: 40}
    assert {p.attributes["limit"] for p in points(data, "agent_otel.limit.hits")} == {"label_sets"}


def test_even_a_huge_label_cap_stays_below_the_sdks_limit():
    reader = InMemoryMetricReader()
    with installed(NoOpTracerProvider(), meter_provider=MeterProvider([reader]), label_cap=10**6):
        for agent in range(1_100):
            ao.Run(f"a{agent}").start().end()
    data = reader.get_metrics_data()
    assert not [p for p in conventions.read_points(data) if "otel.metric.overflow" in p.attributes]
    assert sum(point.value for point in points(data, "agent_otel.runs")) == 1_100


def broken_provider():
    return TracerProvider(SimpleNamespace(should_sample=lambda *args, **kwargs: 1 / 0))


@pytest.mark.parametrize(
    "provider", [NoOpTracerProvider, lambda: TracerProvider(ALWAYS_OFF), broken_provider]
)
def test_runs_are_counted_whatever_happens_to_their_spans(provider):
    registry = CollectorRegistry()
    with installed(provider(), registry=registry):
        assert ao.Run("a").call(lambda run: ao.ToolCall("t").call(lambda tool: 7)) == 7
        labels = {"gen_ai_agent_name": "a", "outcome": "ok"}
        assert registry.get_sample_value("agent_otel_runs_total", labels) == 1
        exemplars = [sample.exemplar for sample in scrape(registry) if sample.exemplar]
        assert not exemplars


def test_counts_are_exact_across_threads_while_being_collected():
    reader = InMemoryMetricReader()

    def work():
        for _ in range(300):
            with ao.Run("a"), ao.ToolCall("t"):
                pass

    with installed(NoOpTracerProvider(), meter_provider=MeterProvider([reader])):
        threads = [threading.Thread(target=work) for _ in range(6)]
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            reader.get_metrics_data()
    data = reader.get_metrics_data()
    assert sum(point.value for point in points(data, "agent_otel.runs")) == 1_800
    assert points(data, "gen_ai.execute_tool.duration")[0].count == 1_800


def test_operations_ended_by_the_garbage_collector_in_mid_count_are_counted():
    @ao.tool
    def stream():
        yield from range(3)

    reader, thresholds = InMemoryMetricReader(), gc.get_threshold()
    with installed(meter_provider=MeterProvider([reader])):
        try:
            for n in range(300):
                gc.set_threshold(1 + n % 97, 1, 1_000_000)
                cycle = [stream()]
                next(cycle[0])
                cycle.append(cycle)
                del cycle
                if n % 7 == 0:
                    reader.get_metrics_data()
        finally:
            gc.set_threshold(*thresholds)
        gc.collect()
    assert points(reader.get_metrics_data(), "gen_ai.execute_tool.duration")[0].count == 300


def test_a_second_set_up_on_the_same_provider_still_reports():
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader])
    for name in ("first", "second"):
        with installed(meter_provider=provider), ao.Run(name):
            pass
    runs = points(reader.get_metrics_data(), "agent_otel.runs")
    assert "second" in {point.attributes["gen_ai.agent.name"] for point in runs if point.value}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_repeat_its_parents_counts_in_the_apps_provider():
    reader = InMemoryMetricReader()
    with installed(meter_provider=MeterProvider([reader])) as telemetry:
        for _ in range(5):
            ao.Run("a").start().end()
            reader.get_metrics_data()
        ao.Run("a").start().end()
        if (child := os.fork()) == 0:
            status = 99
            try:
                telemetry.after_fork()
                ao.Run("a").start().end()
                data = reader.get_metrics_data()
                runs = sum(point.value for point in points(data, "agent_otel.runs"))
                status = 10 * runs + points(data, "gen_ai.invoke_agent.duration")[0].count
            finally:
                os._exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 11


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_cap": 0}, "label_cap: expected a whole number"),
        ({"label_cap": "many"}, "label_cap: expected a whole number"),
        ({"redact": ["("]}, r"redact: '\(' is not a valid regex"),
        ({"redact": [b"x"]}, "redact: a regex must be text"),
        ({"redact": 7}, "redact: expected a list of regexes or a function"),
        ({"prices": []}, "prices: expected a mapping"),
        ({"meter_provider": MeterProvider()}, "either meter_provider or registry"),
    ],
)
def test_a_bad_option_gets_one_line_that_names_it(options, message):
    with pytest.raises(ao.ConfigError, match=message) as raised:
        TelemetryHooks(
            tracer_provider=NoOpTracerProvider(), registry=CollectorRegistry(), **options
        )
    assert "\n" not in str(raised.value)


def test_the_cores_limits_are_counted_too(seen, monkeypatch):
    monkeypatch.setattr(model_call, "_MAX_CHUNK_GAPS", 2)
    monkeypatch.setattr(streams, "_MAX_TEXT_PIECES", 2)
    with ao.Run("a"):
        list(ao.ModelCall("m").call(lambda call: (chunk() for _ in range(9))))
        list(ao.ToolCall("t").call(lambda call: (letter for letter in "pieces")))
        monkeypatch.setattr(open_operations, "MAX_UNATTENDED", len(open_operations.unattended))
        ao.ToolCall("one too many").start()
    for limit in ("stream_chunks", "stream_pieces", "open_operations"):
        assert seen.metric("agent_otel_limit_hits_total", limit=limit) == 1


def test_each_collection_gets_fresh_exemplars(seen):
    for _ in range(2):
        run = ao.Run("a").start(at=1_700_000_000)
        run.end(at=1_700_000_001)
        [point] = points(seen.metrics_data, "gen_ai.invoke_agent.duration")
        assert [f"{exemplar.trace_id:032x}" for exemplar in point.exemplars] == [run.trace_id]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_while_another_thread_adds_up_totals_can_still_run():
    holding, forked = threading.Event(), threading.Event()

    def add_up_slowly():
        with base.totals_lock:
            holding.set()
            forked.wait(0.3)

    threading.Thread(target=add_up_slowly).start()
    holding.wait()
    if (child := os.fork()) == 0:
        os._exit(0 if base.totals_lock.acquire(blocking=False) else 1)
    forked.set()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
