"""`using` and `labels=`: for whom and for what."""

import asyncio
import contextvars
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from opentelemetry import baggage, context
from prometheus_client import CollectorRegistry, generate_latest

import agent_otel as ao
from agent_otel.telemetry.settings import resolve
from agent_otel.telemetry.signals import dimensions, store
from agent_otel.testing import capture
from tests.telemetry.test_metrics import installed

RUNS, COST = "agent_otel_runs_total", "agent_otel_cost_usd_total"


def work(tool="search", **details):
    with ao.Run("support", **details) as run:
        with ao.Step(), ao.ModelCall("gpt-4o", "openai") as call:
            call.usage, call.cost = ao.Usage(100, 10), 1
        with ao.ToolCall(tool) as tool:
            ao.emit("looked")
            tool.fail(OSError())
    return run


def tenants(seen):
    return [span.attributes.get("tenant") for span in seen.spans]


def test_every_span_and_log_record_beneath_it_has_its_attributes(seen):
    with ao.using(tenant="acme", version=7, user_id=1, session_id="s1") as scope:
        assert scope.trace_id is None
        run = work()
        with seen.tracer_provider.get_tracer("app").start_as_current_span("the app's own"):
            pass
        ao.emit("outside")

    expected = {"tenant": "acme", "version": 7, "user.id": "1", "gen_ai.conversation.id": "s1"}
    assert (len(seen.spans), len(seen.logs)) == (4, 6)
    for each in (*seen.spans, *seen.logs):
        assert expected.items() <= dict(each.attributes).items(), each.name
    assert (scope.trace_id, run.session_id) == (run.trace_id, "s1")


def test_blocks_nest_also_inside_a_run(seen):
    with ao.using(tenant="acme", plan="free") as outer, ao.Run("support"):
        with ao.using(tenant="sub", plan=None), ao.ToolCall("inner"):
            pass
        with ao.ToolCall("after"):
            pass
    work()

    assert tenants(seen) == ["sub", "acme", "acme", None, None, None]
    assert seen.span("* inner").attributes["plan"] == "free"
    assert outer.trace_id == seen.operations[0].trace_id


async def test_overlapping_tasks_and_pools_keep_their_own(seen):
    async def serve(tenant, pool):
        async with ao.using(tenant=tenant) as scope:
            await asyncio.sleep(0)
            run = await asyncio.wrap_future(pool.submit(work, session_id=tenant))
        assert scope.trace_id == run.trace_id

    with ThreadPoolExecutor(2) as pool:
        await asyncio.gather(*(serve(str(number), pool) for number in range(10)))
        pool.submit(work).result()

    assert tenants(seen) == [span.attributes.get("gen_ai.conversation.id") for span in seen.spans]
    assert len(set(tenants(seen))) == 11


def test_a_stream_that_is_read_after_the_block_is_still_its_own(seen):
    @ao.agent("support")
    def answer():
        with ao.ToolCall("search"):
            pass
        yield "done"

    with ao.using(tenant="acme"):
        stream = answer()
    list(stream)

    assert tenants(seen) == ["acme", "acme"]


def test_a_worker_that_one_tenant_started_does_not_charge_it_for_later_jobs(seen):
    jobs = queue.Queue()

    def serve():
        while job := jobs.get():
            job()

    with ao.using(tenant="first"):
        worker = threading.Thread(target=serve)
        worker.start()
    jobs.put(work)
    jobs.put(None)
    worker.join()

    assert tenants(seen) == [None] * 3


def test_its_hooks_apply_in_the_block_alone(seen):
    rules = ao.Hooks()
    rules.before(ao.ToolCall)(lambda call: False)
    with ao.using(hooks=[rules]), ao.using(tenant="acme"):
        with pytest.raises(ao.Reject):
            work(inherit=False)
        with pytest.raises(ao.Reject), ThreadPoolExecutor(1) as pool:
            pool.submit(work).result()
    work()

    assert [call.outcome for call in seen.find(ao.ToolCall)] == ["rejected", "rejected", "error"]


def refusing():
    rules = ao.Hooks()
    rules.before(ao.ToolCall)(lambda call: False)
    return rules


def search():
    with suppress(ao.Reject), ao.ToolCall("search"):
        pass


def searches(seen):
    spans = [span.attributes for span in seen.spans if span.name == "execute_tool search"]
    return [(each.get("tenant"), each["agent_otel.outcome"]) for each in spans]


def read_as_a_web_server_does(stream):
    while contextvars.copy_context().run(next, stream, None):
        pass


@pytest.mark.parametrize("guarded", ["maker", "reader"])
def test_a_stream_keeps_its_block_when_another_reads_it_and_the_hooks_of_both(guarded, seen):
    @ao.agent("support")
    def answer():
        yield search()

    with ao.using(tenant="acme", hooks=refusing() if guarded == "maker" else None):
        stream = answer()
    with ao.using(tenant="reader", hooks=refusing() if guarded == "reader" else None):
        list(stream)

    assert searches(seen) == [("acme", "rejected")]


def test_a_block_in_a_generator_holds_though_each_item_is_read_in_a_new_context(seen):
    def answer():
        with ao.using(tenant="acme", hooks=refusing()):
            yield "thinking"
            search()
            with ThreadPoolExecutor(1) as pool:
                pool.submit(search).result()
            with ao.using(tenant="inner"):
                search()
        search()

    with ao.using(tenant="middleware"):
        read_as_a_web_server_does(answer())

    expected = [("acme", "rejected")] * 2 + [("inner", "rejected"), ("middleware", "ok")]
    assert searches(seen) == expected


def test_a_block_around_or_in_a_generator_does_not_hide_that_generators_run(seen):
    def answer():
        with ao.Run("support", hooks=refusing()):
            yield "thinking"
            search()
            with ao.using(tenant="inner"):
                yield "still thinking"
                search()

    with ao.using(tenant="acme"):
        read_as_a_web_server_does(answer())

    assert searches(seen) == [("acme", "rejected"), ("inner", "rejected")]


async def test_the_reader_of_a_generator_that_is_closed_elsewhere_loses_its_block(seen):
    async def answer():
        with ao.using(tenant="acme", hooks=refusing()), ao.Run("support"), ao.using(plan="free"):
            yield "thinking"

    await anext(stream := answer())
    await asyncio.ensure_future(stream.aclose())
    search()

    assert searches(seen) == [(None, "ok")]


def test_a_block_that_could_reach_nothing_says_so(caplog):
    @contextmanager
    def dependency():
        with ao.using(tenant="acme"):
            yield

    with dependency():
        pass
    assert not caplog.text

    block = dependency()  # As FastAPI runs one that is not async.
    contextvars.copy_context().run(block.__enter__)
    contextvars.copy_context().run(block.__exit__, None, None, None)
    assert "async def" in caplog.text


async def test_work_that_outlives_its_block_keeps_it_until_a_job_comes_from_elsewhere(seen):
    jobs = asyncio.Queue()

    async def serve():
        own = asyncio.Queue()
        own.put_nowait("its own item")
        await own.get()
        search()
        await jobs.get()
        search()

    with ao.using(tenant="whole app", hooks=refusing()):
        with ao.using(tenant="acme"):
            worker = asyncio.create_task(serve())
        jobs.put_nowait("another's job")
        await worker

    assert searches(seen) == [("acme", "rejected"), ("whole app", "rejected")]


def test_a_call_after_the_run_does_not_replace_its_trace_id(seen):
    with ao.using() as scope:
        search()
        assert scope.trace_id == seen.operations[0].trace_id
        run = work()
        search()

    assert scope.trace_id == run.trace_id


def test_it_cannot_forge_a_spans_own_attributes_or_push_them_out(seen):
    forged = {"gen_ai.agent.name": "x", "gen_ai.usage.input_tokens": 1, "error.type": "x"}
    many = {f"key{number}": "\ud83e" for number in range(200)}
    with ao.using(**forged, **many):
        work(attributes={f"own{number}": 1 for number in range(200)})

    run = seen.span("invoke_agent support").attributes
    assert sum(key.startswith("key") for key in run) == dimensions.MAX_ATTRIBUTES - len(forged)
    assert (run["gen_ai.agent.name"], "error.type" in run) == ("support", False)
    assert seen.metric("agent_otel_limit_hits_total", limit="attributes") > 0


def test_only_the_named_attributes_become_labels():
    with capture(labels=["tenant", "prompt.version"]) as seen:
        with ao.using(tenant="acme", plan="free", **{"prompt.version": 7}):
            work()
        work()

    for name, each in {
        RUNS: 1,
        COST: 1,
        "agent_otel_tool_failures_total": 1,
        "gen_ai_client_inference_usage_input_tokens_total": 100,
        "gen_ai_client_inference_usage_output_tokens_total": 10,
    }.items():
        assert seen.metric(name, tenant="acme", prompt_version="7") == each
        assert seen.metric(name) == 2 * each
    assert "free" not in repr(seen.metrics_data)


def test_labels_are_also_read_from_baggage_and_a_runs_attributes_and_no_other_key_is():
    carried = baggage.set_baggage("email", "CANARY", baggage.set_baggage("tenant", "by baggage"))
    with capture(labels=["tenant"]) as seen:
        token = context.attach(carried)
        work()
        work(attributes={"tenant": "by the run"})
        with ao.using(tenant="by using"):
            work()
        context.detach(token)

    assert tenants(seen) == ["by baggage"] * 3 + ["by the run"] * 3 + ["by using"] * 3
    assert [seen.metric(COST, tenant=tenant) for tenant in set(tenants(seen))] == [1, 1, 1]
    assert "CANARY" not in repr([dict(span.attributes) for span in seen.spans])


def test_ten_thousand_tenants_leave_the_series_bounded_and_the_tools_apart():
    registry = CollectorRegistry()
    with installed(registry=registry, labels=("tenant",), environment="prod"):
        for number in range(10_000):
            with ao.using(tenant=number % 5_000), ao.ToolCall(f"tool{number // 50 % 20}") as call:
                call.fail("no")
        with ao.using(tenant="late"):
            work("a late tool")
        [failures] = [f for f in registry.collect() if f.name == "agent_otel_tool_failures"]
        assert b'deployment_environment_name="prod"' in generate_latest(registry)

    by_tool = {}
    for sample in failures.samples:
        tool = sample.labels["gen_ai_tool_name"]
        by_tool[tool] = by_tool.get(tool, 0) + sample.value
    assert len(failures.samples) < store.MAX_LABEL_SETS
    assert by_tool == {f"tool{number}": 500 for number in range(20)} | {"a late tool": 1}


def test_the_users_labels_give_way_before_ours_do():
    with capture(labels=["tenant"]) as seen:
        for tenant in range(100):
            for tool in range(12):
                with ao.using(tenant=tenant), ao.ToolCall(f"tool{tool}") as call:
                    call.fail("no")

    failures = "agent_otel_tool_failures_total"
    assert seen.metric(failures, gen_ai_tool_name="tool11") == 100
    assert seen.metric(failures, tenant="_OTHER") == 1200 - store.MAX_USER_LABEL_SETS


@pytest.mark.parametrize("typed", ["tenant,plan", " tenant , plan,\r\n", "tenant plan tenant"])
def test_the_variable_is_read_as_people_type_it(typed, monkeypatch):
    monkeypatch.setenv("AGENT_OTEL_LABELS", typed)
    assert resolve().labels == ("tenant", "plan")


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["job"], "in use"),
        (["gen_ai.agent.name"], "in use"),
        (["a.b", "a_b"], "in use"),
        (["__name__"], "must be a letter"),
        (list("abcdefghi"), "at most 8"),
        (7, "a list of names"),
    ],
)
def test_a_label_that_would_break_queries_is_refused(labels, cause):
    with pytest.raises(ao.ConfigError, match=cause):
        resolve(labels=labels)
