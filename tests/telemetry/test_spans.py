import asyncio
import gc
import logging
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.trace import StatusCode

import agent_otel as ao
from agent_otel.core import outcomes
from agent_otel.telemetry.signals import spans
from tests.support.structured import structured


def one_run():
    with ao.Run("support", "hello", session_id="s1", user_id="u1"):
        with ao.Step(), ao.Plan() as plan, ao.ModelCall("gpt-4o", "openai") as call:
            call.usage = ao.Usage(100, 10)
            plan.steps = ["search"]
        with ao.Step(), ao.ToolCall("search", {"q": "x"}, call_id="c1") as tool:
            tool.output = "found"
        with ao.Action("compact"):
            ao.emit("compacted", tokens=5)


def parents(spans):
    names = {span.context.span_id: span.name for span in spans}
    return {span.name: span.parent and names[span.parent.span_id] for span in spans}


def test_a_run_is_one_trace_with_a_span_for_everything_but_steps(seen):
    one_run()
    assert parents(seen.spans) == {
        "invoke_agent support": None,
        "plan support": "invoke_agent support",
        "chat gpt-4o": "plan support",
        "execute_tool search": "invoke_agent support",
        "compact": "invoke_agent support",
    }
    assert {f"{span.context.trace_id:032x}" for span in seen.spans} == {
        op.trace_id for op in seen.operations
    }
    assert {span.attributes["user.id"] for span in seen.spans} == {"u1"}
    assert seen.metric("agent_otel_runs_total", outcome="ok") == 1
    assert seen.metric("agent_otel_cost_usd_total") == pytest.approx(0.00035)


def test_run_totals_use_our_own_keys_and_steps_are_events(seen):
    one_run()
    run = seen.span("invoke_agent support")
    assert run.attributes["agent_otel.run.input_tokens"] == 100
    assert run.attributes["agent_otel.run.steps"] == 2
    assert [(e.name, e.attributes["agent_otel.step.index"]) for e in run.events] == [
        ("agent_otel.step", 0),
        ("agent_otel.step", 1),
    ]
    assert run.events[0].attributes["agent_otel.run.output_tokens"] == 10
    assert [(e.name, dict(e.attributes)) for e in seen.span("compact").events] == [
        ("compacted", {"tokens": 5})
    ]


def test_the_users_own_spans_nest_with_ours_both_ways(seen):
    span = seen.tracer_provider.get_tracer("app").start_as_current_span
    with span("POST /chat"), ao.Run("a"), ao.Step(), span("phase"), ao.ToolCall("t"), span("sql"):
        pass
    assert parents(seen.spans) == {
        "POST /chat": None,
        "invoke_agent a": "POST /chat",
        "phase": "invoke_agent a",
        "execute_tool t": "phase",
        "sql": "execute_tool t",
    }


def test_baggage_set_inside_a_run_reaches_its_tools(seen):
    with ao.Run("a"):
        token = context.attach(baggage.set_baggage("tenant", "acme"))
        with ao.ToolCall("t"):
            assert baggage.get_baggage("tenant") == "acme"
        context.detach(token)
    assert baggage.get_baggage("tenant") is None


async def test_tools_in_threads_and_tasks_keep_their_parent(seen):
    span = seen.tracer_provider.get_tracer("app").start_as_current_span

    def use(name):
        with ao.ToolCall(name), span(f"inside {name}"):
            pass

    async def use_async(name):
        async with ao.ToolCall(name):
            await asyncio.sleep(0)
            with span(f"inside {name}"):
                pass

    async with ao.Run("a"):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(ao.bind(use), "pq"))
        await asyncio.gather(*map(use_async, "rs"))
    assert parents(seen.spans) == {
        "invoke_agent a": None,
        **{f"execute_tool {name}": "invoke_agent a" for name in "pqrs"},
        **{f"inside {name}": f"execute_tool {name}" for name in "pqrs"},
    }


def test_callbacks_on_another_thread_go_under_the_parent_they_name(seen):
    span = seen.tracer_provider.get_tracer("app").start_as_current_span
    run = ao.Run("a").start()
    assert not trace.get_current_span().get_span_context().is_valid

    def callback():
        with span("unrelated"):
            ao.ToolCall("t", parent=ao.Step(parent=run).start()).start().end()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(callback).result()
    run.end()
    assert parents(seen.spans)["execute_tool t"] == "invoke_agent a"


async def test_a_worker_task_born_in_one_run_does_not_file_later_runs_under_it(seen):
    jobs = asyncio.Queue()

    async def worker():
        with ao.Run(await jobs.get()):
            pass

    with ao.Run("first"):
        task = asyncio.create_task(worker())
    jobs.put_nowait("later")
    await task
    assert seen.span("invoke_agent later").parent is None


async def test_overlapping_runs_share_nothing(seen):
    async def run(session):
        async with ao.Run("a", session_id=session):
            await asyncio.sleep(0)
            async with ao.ToolCall("t"):
                await asyncio.sleep(0)

    await asyncio.gather(*map(run, range(20)))
    for session in range(20, 23):
        await run(session)
    assert sum(span.parent is None for span in seen.spans) == 23
    pairs = {(s.context.trace_id, s.attributes["gen_ai.conversation.id"]) for s in seen.spans}
    assert len(pairs) == len(dict(pairs)) == 23


@pytest.mark.agent_otel(capture_content=True)
def test_two_calls_of_one_tool_keep_their_own_result_and_duration(seen):
    with ao.Run("a"):
        a = ao.ToolCall("search", call_id="a").start(at=1_700_000_000)
        b = ao.ToolCall("search", call_id="b").start(at=1_700_000_001)
        a.output, b.output = "A", "B"
        b.end(at=1_700_000_002)
        a.end(at=1_700_000_005)
    assert {
        span.attributes["gen_ai.tool.call.id"]: (
            structured(span.attributes["gen_ai.tool.call.result"])["value"],
            (span.end_time - span.start_time) / 1e9,
        )
        for span in seen.spans[:2]
    } == {"a": ("A", 5), "b": ("B", 1)}
    assert seen.metric("gen_ai_execute_tool_duration_seconds_sum") == 6


@pytest.mark.parametrize("leave", ["close", "close elsewhere", "drop"])
async def test_leaving_a_stream_early_ends_its_span_and_keeps_the_context(seen, leave, caplog):
    @ao.agent("a")
    async def stream():
        for item in range(3):
            yield item

    with seen.tracer_provider.get_tracer("app").start_as_current_span("consumer") as mine:
        items = stream()
        await anext(items)
        assert trace.get_current_span() is mine
        if leave == "close":
            await items.aclose()
        elif leave == "close elsewhere":
            await asyncio.ensure_future(items.aclose())
        del items
        gc.collect()
        async with asyncio.timeout(60):
            while not seen.spans:
                await asyncio.sleep(0.001)
        assert trace.get_current_span() is mine
    assert seen.span("invoke_agent a").attributes["agent_otel.outcome"] == "cancelled"
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


class Interrupt(Exception):
    pass


outcomes.register_control_flow(Interrupt, "paused")


@pytest.mark.parametrize(
    ("raised", "outcome"),
    [
        (Interrupt, "paused"),
        (asyncio.CancelledError, "cancelled"),
        (KeyboardInterrupt, "cancelled"),
        (ValueError, "error"),
    ],
)
def test_only_a_real_fault_is_an_error_and_usage_so_far_is_kept(seen, raised, outcome):
    with pytest.raises(raised), ao.Run("a"), ao.ToolCall("t"), ao.ModelCall("m") as call:
        call.usage = ao.Usage(7)
        raise raised
    assert [span.attributes["agent_otel.outcome"] for span in seen.spans] == [outcome] * 3
    assert {span.status.is_ok for span in seen.spans} == {outcome != "error"}
    assert seen.metric("agent_otel_tool_failures_total") == (outcome == "error")
    assert seen.metric("gen_ai_client_inference_usage_input_tokens_total") == 7
    assert seen.metric("agent_otel_runs_total", outcome=outcome) == 1
    assert seen.metric("agent_otel_runs_active") == 0


@pytest.mark.parametrize(
    ("fail", "error_type"),
    [
        (lambda call: setattr(call, "output", {"isError": True}), "_OTHER"),
        (lambda call: call.fail(KeyError("x")), "KeyError"),
        (lambda call: (call.fail("no"), call.attributes.update({"error.type": "429"})), "429"),
    ],
)
def test_a_failure_that_was_not_raised_shows_alike_in_span_metric_and_log(seen, fail, error_type):
    with ao.Run("a"), ao.ToolCall("t") as call:
        fail(call)
    span = seen.span("execute_tool t")
    assert (span.status.status_code, span.attributes["error.type"]) == (
        StatusCode.ERROR,
        error_type,
    )
    assert seen.metric("agent_otel_tool_failures_total", error_type=error_type) == 1
    assert [log.attributes["error.type"] for log in seen.logs if log.level == "WARN"] == [
        error_type
    ]
    assert seen.span("invoke_agent a").status.is_ok


def test_policies_are_named_on_spans_with_content_off(seen):
    @ao.hooks.before(ao.ToolCall, "rm")
    def protect(call):
        raise ao.Reject("secret reason")

    @ao.hooks.before(ao.ModelCall)
    def limit(call):
        raise ao.Stop("secret reason", by="budget")

    with suppress(ao.Stop), ao.Run("a"):
        with suppress(ao.Reject), ao.ToolCall("rm"):
            pass
        with ao.ModelCall("m"):
            pass
    assert seen.span("execute_tool rm").attributes["agent_otel.rejected_by"] == "protect"
    assert seen.span("invoke_agent a").attributes["agent_otel.stopped_by"] == "budget"
    assert not any("agent_otel.reason" in span.attributes for span in seen.spans)


def test_a_resumed_run_links_to_the_paused_one_once(seen):
    ao.Run("a", session_id="s").start().end(outcome="paused")
    for session in ("other", "s", "s"):
        ao.Run("a", session_id=session).start().end()
    paused = seen.spans[0].context.span_id
    links = [[link.context.span_id for link in span.links] for span in seen.spans]
    assert links == [[], [], [paused], []]


def test_only_so_many_paused_runs_are_remembered(seen, monkeypatch):
    monkeypatch.setattr(spans, "MAX_PAUSED_RUNS", 2)
    for session in "abc":
        ao.Run("a", session_id=session).start().end(outcome="paused")
    for session in "abc":
        ao.Run("a", session_id=session).start().end()
    assert [len(span.links) for span in seen.spans[3:]] == [0, 1, 1]
    assert seen.metric("agent_otel_limit_hits_total", limit="paused_runs") == 1


def test_a_model_named_only_at_the_end_is_named_everywhere(seen):
    with ao.Run("a"), ao.ModelCall() as call:
        call.name, call.provider = "late", "openai"
    assert seen.span("chat late").attributes["gen_ai.provider.name"] == "openai"
    count = "gen_ai_client_inference_duration_seconds_count"
    assert seen.metric(count, gen_ai_request_model="late") == 1


def test_an_operation_whose_framework_makes_the_span_is_counted_under_that_span(seen):
    with seen.tracer_provider.get_tracer("framework").start_as_current_span("theirs") as theirs:
        run = ao.Run("a")
        run._own_span = False
        with run, ao.Plan():
            pass
    assert parents(seen.spans) == {"theirs": None, "plan a": "theirs"}
    assert run.trace_id == f"{theirs.context.trace_id:032x}"
    assert seen.metric("agent_otel_runs_total") == 1


def test_watchers_see_the_trace_id_at_the_start_and_may_add_attributes_at_the_end(seen):
    ao.hooks.on_start(ao.Run)(lambda run: run.state.update(trace=run.trace_id))
    ao.hooks.on_end(ao.Run)(lambda run: run.attributes.update(trace=run.state["trace"]))
    with ao.Run("a"):
        pass
    span = seen.span("invoke_agent a")
    assert span.attributes["trace"] == f"{span.context.trace_id:032x}"


def test_events_past_what_a_span_holds_are_counted(seen):
    with ao.Run("a"):
        for _ in range(130):
            ao.emit("tick")
    assert seen.span("invoke_agent a").dropped_events == 2
    assert seen.metric("agent_otel_limit_hits_total", limit="span_events") == 2


@pytest.mark.agent_otel(capture_content=True)
def test_a_finished_run_leaves_no_reference_to_its_payload(seen):
    class Payload:
        pass

    payload = Payload()
    alive = weakref.ref(payload)
    with ao.Run("a", payload), ao.ToolCall("t", {"x": payload}), ao.ModelCall("m", None, [payload]):
        pass
    del payload
    seen.operations.clear()
    gc.collect()
    assert alive() is None


def test_a_veto_shows_on_the_frameworks_span_when_we_make_none(capture):
    ao.hooks.before(ao.ToolCall, name="allow_list")(lambda call: False)
    call = ao.ToolCall("rm")
    call._own_span = False
    tracer = capture.tracer_provider.get_tracer("framework")
    with tracer.start_as_current_span("theirs"), suppress(ao.Reject), call:
        pass
    [event] = capture.span("theirs").events
    assert (event.name, event.attributes["gen_ai.tool.name"]) == ("agent_otel.rejected", "rm")
    assert event.attributes["agent_otel.rejected_by"] == "allow_list"
