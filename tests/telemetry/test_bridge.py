"""Hand-made spans of other libraries become metrics. tests/bridged has real frameworks."""

import asyncio
import gc
import time
import uuid
import weakref

import openai
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased
from opentelemetry.trace import set_span_in_context, use_span
from prometheus_client import CollectorRegistry

import agent_otel as ao
from agent_otel import adapters, testing
from agent_otel.clients import CLIENTS
from agent_otel.core.internal import passive
from agent_otel.kit import Framework
from agent_otel.telemetry.bridge import recording
from agent_otel.telemetry.hooks import TelemetryHooks
from tests.support.model_script import Say
from tests.support.model_server import ModelServer

RUNS = "agent_otel_runs_total"
ACTIVE = "agent_otel_runs_active"
STALLED = "agent_otel_run_stalled_seconds"
TOKENS = "gen_ai_client_inference_usage_input_tokens_total"
MODEL_CALLS = "gen_ai_client_inference_duration_seconds_count"
TOOL_CALLS = "gen_ai_execute_tool_duration_seconds_count"
FAILURES = "agent_otel_tool_failures_total"
UNPRICED = "agent_otel_unpriced_calls_total"
OPERATION, KIND = "gen_ai.operation.name", "openinference.span.kind"
CHAT = {OPERATION: "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4o-mini"}
USAGE = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
LLM = {KIND: "LLM", "llm.provider": "openai", "llm.model_name": "gpt-4o-mini"}
COUNTS = {"llm.token_count.prompt": 100, "llm.token_count.completion": 10}


class Library:
    def __init__(self, provider, name="library"):
        self.tracer = provider.get_tracer(name)

    def span(self, attributes=None, name="work"):
        return self.tracer.start_as_current_span(name, attributes=attributes)

    def agent(self, name="support", more=()):
        return self.span({OPERATION: "invoke_agent", "gen_ai.agent.name": name, **dict(more)})

    def tool(self, name="search"):
        return self.span({OPERATION: "execute_tool", "gen_ai.tool.name": name})

    def chat(self, attributes=CHAT | USAGE):
        self.tracer.start_span("work", attributes=attributes).end()


@pytest.fixture
def instrumented(capture):
    ao.instrument(skip="langchain")  # It is slow to import.
    yield
    ao.uninstrument()


@pytest.fixture
def library(capture, instrumented):
    return Library(capture.tracer_provider)


@pytest.fixture
def late(capture, instrumented):
    return Library(capture.tracer_provider, "openinference.instrumentation.other")


@pytest.fixture
def ask(instrumented):
    with ModelServer() as model, openai.OpenAI(base_url=model.url, api_key="unused") as client:

        def ask():
            messages = [{"role": "user", "content": model.script(Say("hello")).prompt}]
            return client.chat.completions.create(model="gpt-4o-mini", messages=messages)

        yield ask


def tokens_in_trace(capture):
    keys = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
    return sum(span.attributes.get(key, 0) for span in capture.spans for key in keys)


def own_call():
    with ao.ModelCall("gpt-4o-mini", "openai") as call:
        call.usage = ao.Usage(100, 10)


def test_only_instrument_switches_it_on(capture):
    library = Library(capture.tracer_provider)
    library.chat()
    ao.instrument(skip="langchain other_spans")
    library.chat()
    ao.uninstrument()
    assert capture.metric(TOKENS) == 0

    ao.instrument(skip="langchain")
    library.chat()
    ao.uninstrument()
    library.chat()
    assert capture.metric(TOKENS) == 100


@pytest.mark.parametrize(
    "attributes",
    [
        CHAT | USAGE | {"gen_ai.usage.cache_read.input_tokens": 40},
        {
            "gen_ai.system": "OpenAI",
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.usage.prompt_tokens": 100,
            "gen_ai.usage.completion_tokens": 10,
            "gen_ai.usage.cache_read_input_tokens": 40,
        },
        LLM | COUNTS | {"llm.token_count.prompt_details.cache_read": 40},
    ],
    ids=["current", "older", "openinference"],
)
def test_a_model_span_costs_what_our_own_call_does(capture, library, attributes):
    with library.agent(more=USAGE):
        library.chat(attributes)
    with ao.ModelCall("gpt-4o-mini", "openai") as ours:
        ours.usage = ao.Usage(100, 10, 40)

    labels = {"gen_ai_agent_name": "support", "gen_ai_provider_name": "openai"}
    assert capture.metric("agent_otel_cost_usd_total", **labels) == ours.cost > 0
    assert capture.metric(TOKENS, gen_ai_agent_name="support") == 100
    assert capture.metric(MODEL_CALLS, **labels) == 1
    assert tokens_in_trace(capture) == 200


def test_runs_and_tools_have_outcomes_and_the_nearest_agent(capture, library):
    with pytest.raises(KeyError), library.agent("lead"), library.tool("delegate"):
        with library.agent("helper"), library.span():
            library.chat()
        raise KeyError

    assert capture.metric(RUNS, gen_ai_agent_name="lead", outcome="error") == 1
    assert capture.metric(RUNS, gen_ai_agent_name="helper", outcome="ok") == 1
    assert capture.metric(TOKENS, gen_ai_agent_name="helper") == 100
    labels = {"gen_ai_tool_name": "delegate", "error_type": "KeyError"}
    assert capture.metric(FAILURES, gen_ai_agent_name="lead", **labels) == 1
    assert capture.operations == []


def test_a_span_that_is_only_named_like_a_model_call_is_none(capture, library):
    with library.span(name="chat room"):
        pass

    assert capture.metric(MODEL_CALLS) == 0


def test_a_cancelled_run_is_not_a_success(capture, library):
    with pytest.raises(asyncio.CancelledError), library.agent():
        raise asyncio.CancelledError

    assert capture.metric(RUNS) == capture.metric(RUNS, outcome="cancelled") == 1


def test_an_agent_that_runs_elsewhere_gives_its_tokens(capture, library):
    with library.agent(more={"gen_ai.request.model": "gpt-4o-mini"} | USAGE):
        pass

    assert capture.metric(TOKENS, gen_ai_agent_name="support") == 100
    assert capture.metric(MODEL_CALLS) == 0


def test_an_agent_that_runs_elsewhere_gives_its_tokens_to_our_run_around_it(capture, library):
    more = {"gen_ai.request.model": "gpt-4o-mini"} | USAGE
    with ao.Run("support") as run:
        for work in (own_call, library.chat, list, list):
            with library.agent(more=more), library.agent(more=more):
                work()

    assert capture.metric(TOKENS, gen_ai_agent_name="support") == run.usage.input_tokens == 400
    assert (capture.metric(RUNS), tokens_in_trace(capture)) == (1, 400)


def test_an_agents_random_id_is_not_a_name(capture, library):
    for _ in range(2):
        name = str(uuid.uuid4())
        with library.span(
            {OPERATION: "invoke_agent", "gen_ai.agent.name": name}, f"invoke_agent {name}"
        ):
            library.chat()
    with ao.Run("support"), library.agent(str(uuid.uuid4())):
        library.chat()

    assert capture.metric(RUNS, gen_ai_agent_name="invoke_agent") == 2
    assert (capture.metric(RUNS), capture.metric(TOKENS, gen_ai_agent_name="support")) == (3, 100)


@pytest.mark.parametrize(("outer", "inner"), [(COUNTS, COUNTS), (COUNTS, {}), ({}, COUNTS)])
def test_nested_spans_of_one_request_count_once(capture, late, outer, inner):
    with late.span(name="Agent.step") as chain:
        with late.span() as first:
            with late.span() as second:
                second.set_attributes(LLM | inner)
            first.set_attributes(LLM | outer)
        chain.set_attributes({KIND: "CHAIN"} | COUNTS)

    assert capture.metric(TOKENS) == capture.metric(TOKENS, gen_ai_agent_name="Agent.step") == 100
    assert (capture.metric(MODEL_CALLS), capture.metric(UNPRICED)) == (1, 0)
    assert capture.metric(RUNS) == 1
    assert tokens_in_trace(capture) == 100


def test_a_request_in_a_tool_is_not_that_of_the_model_span_around_it(capture, library):
    with library.span(CHAT | USAGE), library.tool():
        library.chat()

    assert capture.metric(TOKENS) == 200


def test_a_call_without_tokens_is_unpriced(capture, late):
    with late.span(LLM), late.span(LLM):
        pass

    assert (capture.metric(MODEL_CALLS), capture.metric(UNPRICED)) == (1, 1)


def test_a_chain_is_a_run_only_if_it_makes_calls_or_fails(capture, late):
    with late.span({KIND: "CHAIN"}, "Splitter.split"), late.span({KIND: "CHAIN"}):
        pass
    with pytest.raises(KeyError), late.span(name="Engine.query"), late.span():
        raise KeyError

    assert capture.metric(RUNS) == capture.metric(RUNS, gen_ai_agent_name="Engine.query") == 1


def test_nested_spans_of_one_tool_or_search_count_once(capture, library):
    with pytest.raises(KeyError), library.tool(), library.tool(), library.tool("other"):
        with library.span({KIND: "RETRIEVER"}), library.span({KIND: "RETRIEVER"}):
            pass
        raise KeyError

    assert capture.metric(FAILURES, gen_ai_tool_name="search") == 1
    assert capture.metric(TOOL_CALLS) == 2
    assert capture.metric("gen_ai_retrieval_duration_seconds_count") == 1


@pytest.mark.parametrize(("attributes", "calls"), [({"mcp.method.name": "tools/call"}, 1), ({}, 2)])
def test_an_mcp_request_is_the_prefixed_tool_call_around_it(capture, library, attributes, calls):
    theirs = {OPERATION: "execute_tool", "gen_ai.tool.name": "search"} | attributes
    with ao.Run("ours outside"), ao.ToolCall("shop_search"), library.span(theirs):
        pass
    ours = ao.ToolCall("search", attributes=attributes)
    with library.agent("ours inside"), library.tool("shop_search"), ours:
        pass

    for agent in ("ours outside", "ours inside"):
        assert capture.metric(TOOL_CALLS, gen_ai_agent_name=agent) == calls


@pytest.mark.parametrize("ours_is_outside", [True, False])
def test_what_our_operations_count_is_not_counted_again(capture, library, ours_is_outside):
    def both(ours, theirs):
        return (ours, theirs) if ours_is_outside else (theirs, ours)

    outer_run, inner_run = both(ao.Run("support"), library.agent())
    outer_tool, inner_tool = both(ao.ToolCall("search"), library.tool())
    call = ao.ModelCall("gpt-4o-mini", "openai")
    outer_call, inner_call = both(call, library.span(CHAT | USAGE))
    with outer_run, inner_run:
        with outer_tool, inner_tool:
            assert capture.metric(ACTIVE) == 1
        with outer_call, inner_call:
            call.usage = ao.Usage(100, 10)

    assert [capture.metric(name) for name in (RUNS, TOOL_CALLS, MODEL_CALLS)] == [1, 1, 1]
    assert capture.metric(TOKENS) == tokens_in_trace(capture) == 100


def test_a_call_that_a_callback_opened_is_not_counted_again(capture, library):
    with ao.Run("support"):
        call = ao.ModelCall("gpt-4o-mini", "openai").start()
        library.chat()
        call.usage = ao.Usage(100, 10)
        call.end()

    assert call.usage.input_tokens == 100
    assert (capture.metric(TOKENS), capture.metric(MODEL_CALLS)) == (100, 1)


def test_spans_about_real_langchain_count_only_while_its_adapter_is_off(capture, instrumented):
    library = Library(capture.tracer_provider, "openinference.instrumentation.langchain")
    library.chat()
    ao.uninstrument()
    ao.instrument()
    library.chat()

    assert capture.metric(TOKENS) == 100


def test_a_request_beneath_a_model_span_counts_once_for_its_agent(capture, library, ask):
    with library.agent(), library.span(CHAT) as span:
        tokens = ask().usage.prompt_tokens
        span.set_attribute("gen_ai.usage.input_tokens", tokens)

    assert capture.metric(TOKENS) == capture.metric(TOKENS, gen_ai_agent_name="support") == tokens
    assert capture.metric(MODEL_CALLS) == 1
    assert capture.metric("gen_ai_invoke_agent_inference_calls_sum") == 1
    assert tokens_in_trace(capture) == tokens
    assert capture.operation(ao.ModelCall).run is None


def test_a_request_beside_its_span_counts_once_and_hides_no_other(capture, library):
    with library.agent():
        same, other = (library.tracer.start_span("work", attributes=CHAT) for _ in range(2))
        own_call()
        other.set_attribute("gen_ai.usage.input_tokens", 7)
        other.end()
        same.set_attributes(USAGE)
        same.end()

    assert capture.metric(TOKENS) == tokens_in_trace(capture) == 107
    assert capture.metric(MODEL_CALLS) == 2


def test_a_span_that_is_made_after_its_request_counts_once(capture, library, ask):
    response = ask()
    library.chat(
        CHAT
        | {
            "gen_ai.response.id": response.id,
            "gen_ai.usage.input_tokens": response.usage.prompt_tokens,
            "gen_ai.usage.output_tokens": response.usage.completion_tokens,
        }
    )
    began = time.time_ns()
    own_call()
    library.tracer.start_span("work", attributes=CHAT | USAGE, start_time=began).end()

    assert capture.metric(TOKENS) == response.usage.prompt_tokens + 100


def test_requests_count_though_their_server_gives_them_one_id(capture, library):
    for _ in range(2):
        library.chat(CHAT | USAGE | {"gen_ai.response.id": "always the same"})

    assert capture.metric(TOKENS) == 200


def test_a_response_that_the_user_reports_afterwards_counts_once(capture, library):
    with ao.Run("support") as run:
        library.chat()
        own_call()

    assert capture.metric(TOKENS) == run.usage.input_tokens == tokens_in_trace(capture) == 100


def test_an_open_run_shows_its_calls_and_its_silence(capture, library):
    with library.tracer.start_as_current_span("invoke_agent support"):
        with library.tool():
            pass
        own_call()
        assert capture.metric("agent_otel_run_calls_max", gen_ai_agent_name="support") == 2
        with ao.ToolCall("refund") as tool:
            time.sleep(0.01)
            assert capture.metric(STALLED, gen_ai_agent_name="support") >= 0.01
            with tool.waiting():
                assert capture.metric(STALLED) == 0

    assert capture.metric(ACTIVE) == capture.metric(STALLED) == 0


def test_a_stall_names_its_call_and_counts_have_the_users_labels(instrumented):
    with testing.capture(labels=["tenant"]) as seen, ao.using(tenant="acme"):
        library = Library(seen.tracer_provider)
        telemetry = TelemetryHooks._installed[-1]
        telemetry.metrics.gauges.stalls.seconds = 0
        with library.agent(), library.tool() as tool:
            library.chat()
            telemetry.report_stalls()
            assert seen.metric("agent_otel_stalled_call_seconds", gen_ai_tool_name="search") > 0
            with ao.ModelCall("slow"):
                assert seen.metric("agent_otel_stalled_call_seconds", gen_ai_request_model="slow")

        assert seen.span("agent_otel.stalled").parent.span_id == tool.context.span_id
        assert seen.metric(RUNS, tenant="acme") == 1
        assert seen.metric(TOKENS, tenant="acme") == 100
        assert passive.parents == {}


def test_spans_that_never_end_are_bounded_and_counted_as_abandoned(capture, library, monkeypatch):
    monkeypatch.setattr(recording, "MAX_OPEN", 3)
    spans = [library.tracer.start_span("invoke_agent support") for _ in range(5)]
    assert capture.metric(ACTIVE) == 3

    spans[0].end()
    del spans
    gc.collect()

    assert capture.metric(ACTIVE) == 0
    assert capture.metric(RUNS) == capture.metric(RUNS, outcome="abandoned") == 5


def test_our_operations_keep_their_state_and_are_freed(instrumented, capture, library):
    with library.agent(), library.tool("delegate"), ao.ToolCall("search") as call:
        library.chat()
    assert call.state == {}

    freed = weakref.ref(call)
    del call
    capture.operations.clear()
    gc.collect()
    assert freed() is None


def test_a_span_that_ends_twice_or_after_its_parent_counts_once(capture, library):
    with library.agent() as agent:
        span = library.tracer.start_span("work", set_span_in_context(agent), attributes=CHAT)
    span.set_attributes(USAGE)
    span.end()
    span.end()

    assert capture.metric(TOKENS) == capture.metric(TOKENS, gen_ai_agent_name="support") == 100


@pytest.mark.parametrize(
    "value", [-1, True, float("nan"), 10**30, "\ud800\n" * 9_000, ["a", "b"], b"x"], ids=type
)
def test_hostile_values_are_no_tokens_and_no_crash(capture, library, value):
    keys = [*USAGE, "gen_ai.request.model", "gen_ai.response.model", "gen_ai.response.id"]
    keys += ["gen_ai.provider.name", "gen_ai.tool.name", "gen_ai.agent.name", "error.type", KIND]
    hostile = dict.fromkeys(keys, value)
    with library.span(hostile | {OPERATION: "invoke_agent"}):
        for operation in ("chat", "execute_tool", "embeddings", value):
            library.chat(hostile | {OPERATION: operation})

    assert [capture.metric(name) for name in (RUNS, TOOL_CALLS, TOKENS)] == [1, 1, 0]


def test_any_provider_is_watched_and_one_that_samples_gets_a_warning(capture, instrumented, caplog):
    Library(TracerProvider(shutdown_on_exit=False)).chat()
    assert (capture.metric(TOKENS), caplog.text) == (100, "")

    sampler = ParentBased(TraceIdRatioBased(1 - 1e-12))
    Library(TracerProvider(sampler, shutdown_on_exit=False)).chat()
    assert "the app's tracer provider samples" in caplog.text


def test_a_provider_that_replaces_its_default_exporter_keeps_it():
    class LikePhoenix(TracerProvider):
        def add_span_processor(self, processor):
            default.shutdown()
            super().add_span_processor(processor)

    provider, default = LikePhoenix(shutdown_on_exit=False), InMemorySpanExporter()
    TracerProvider.add_span_processor(provider, SimpleSpanProcessor(default))
    telemetry = TelemetryHooks(
        tracer_provider=provider, registry=CollectorRegistry(), content_refused=True
    )
    telemetry.install()
    Library(provider).chat(CHAT | {"input.value": "CANARY"})
    telemetry.uninstall()

    assert [dict(span.attributes) for span in default.get_finished_spans()] == [CHAT]


def test_a_guard_is_told_once_that_it_cannot_reach_a_tool(capture, library, caplog):
    @ao.hooks.before(ao.ToolCall, "refund")
    def no_refunds(call):
        raise ao.Reject("no")

    with library.tool("search"):
        pass
    assert caplog.text == ""
    for _ in range(2):
        with library.tool("refund"):
            pass

    assert caplog.text.count("no_refunds' cannot reach 'refund'") == 1


def test_a_guard_on_a_decorated_function_works_beneath_a_tool_span(capture, library, caplog):
    @ao.hooks.before(ao.ToolCall)
    def refuse(call):
        raise ao.Reject("no")

    @ao.tool
    def refund():
        raise AssertionError

    span = library.tracer.start_span("execute_tool refund")
    with library.agent(), pytest.raises(ao.Reject), use_span(span, end_on_exit=True):
        refund()

    assert "cannot reach" not in caplog.text
    assert (capture.metric("agent_otel_tool_rejections_total"), capture.metric(FAILURES)) == (1, 0)


@pytest.mark.parametrize(("library_version", "is_warned"), [(None, True), ("1.0", False)])
def test_found_none_is_said_unless_a_library_is_watched(
    capture, monkeypatch, caplog, library_version, is_warned
):
    """A module that only has a client's name, with no distribution, is not that client."""
    monkeypatch.setattr(adapters, "all_frameworks", lambda: CLIENTS)
    monkeypatch.setattr(Framework, "version", lambda self: None)
    monkeypatch.setattr(adapters.libraries, "_version", lambda name: library_version)

    ao.instrument()
    ao.uninstrument()

    assert ("instrument() found none" in caplog.text) == is_warned
