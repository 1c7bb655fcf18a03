"""A stuck run says where it is stuck, while it is stuck."""

import asyncio
import itertools
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anyio
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import agent_otel as ao
from agent_otel.core.operations import base
from agent_otel.telemetry import catalog
from agent_otel.telemetry.signals import gauges, stalls
from tests.frameworks.waiting import until
from tests.support import conventions
from tests.telemetry.test_metrics import installed, points


class Watch:
    """Telemetry for which any silence is a stall, and which looks only when it is told to."""

    def __init__(self, telemetry, exporter, reader):
        self._telemetry, self._exporter, self._reader = telemetry, exporter, reader
        self.entered, self.released = threading.Event(), threading.Event()

    def stalls(self):
        self._telemetry.report_stalls()
        return [s for s in self._exporter.get_finished_spans() if s.name == "agent_otel.stalled"]

    def gauge(self, metric):
        found = points(self._reader.get_metrics_data(), metric.name)
        return [(dict(point.attributes), point.value) for point in found]

    def stuck_calls(self):
        return [labels for labels, seconds in self.gauge(catalog.STALLED_CALL) if seconds]

    def wait_for_database(self, password="CANARY"):
        self.entered.set()
        self.released.wait(60)

    async def until_entered(self):
        await until(self.entered.is_set)


@pytest.fixture
def watch():
    exporter, reader = InMemorySpanExporter(), InMemoryMetricReader()
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with installed(provider, meter_provider=MeterProvider([reader]), stall_seconds=0) as telemetry:
        watch = Watch(telemetry, exporter, reader)
        yield watch
        watch.released.set()
    conventions.check(exporter.get_finished_spans(), reader.get_metrics_data())


@contextmanager
def on_a_thread(watch, job):
    thread = threading.Thread(target=job)
    thread.start()
    assert watch.entered.wait(60)
    yield
    watch.released.set()
    thread.join()


def test_one_span_and_a_gauge_name_the_call_its_trace_and_its_line(watch):
    def job():
        with ao.using(tenant="acme"), ao.Run("boss"), ao.Run("support"), ao.Step():
            ao.ToolCall("lookup", {"key": "CANARY"}).call(lambda call: watch.wait_for_database())

    with on_a_thread(watch, job):
        watch.stalls()
        [span], calls = watch.stalls(), watch.stuck_calls()

    assert {
        "gen_ai.agent.name": "support",
        "gen_ai.tool.name": "lookup",
        "code.function.name": "wait_for_database",
        "code.file.path": __file__,
        "tenant": "acme",
    }.items() <= dict(span.attributes).items()
    assert ", in job\n" in span.attributes["code.stacktrace"]
    assert "CANARY" not in span.to_json()
    trace_id = f"{span.context.trace_id:032x}"
    named = [(c["gen_ai.agent.name"], c["gen_ai.tool.name"], c["trace_id"]) for c in calls]
    assert sorted(named) == [("boss", "lookup", trace_id), ("support", "lookup", trace_id)]
    assert [seconds for _, seconds in watch.gauge(catalog.STALLED_CALL)] == [0, 0]


async def in_a_task(watch):
    async def wait_for_database():
        watch.entered.set()
        await asyncio.Event().wait()

    await asyncio.create_task(wait_for_database())


async def in_a_generator(watch):
    async def wait_for_database():
        watch.entered.set()
        yield await asyncio.Event().wait()

    async for _ in wait_for_database():
        pass


async def in_a_pool(watch):
    await asyncio.to_thread(watch.wait_for_database)


async def in_anyios_thread(watch):
    await anyio.to_thread.run_sync(watch.wait_for_database, abandon_on_cancel=True)


async def start(watch, body):
    async def run():
        async with ao.Run("support"):
            await ao.ToolCall("lookup").acall(lambda call: body(watch))

    task = asyncio.create_task(run())
    await watch.until_entered()
    return task


async def cancel(task):
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


@pytest.mark.parametrize("body", [in_a_task, in_a_generator, in_a_pool, in_anyios_thread])
async def test_the_stack_follows_an_async_tool_to_what_it_waits_for(body, watch):
    task = await start(watch, body)
    [span] = watch.stalls()
    await cancel(task)
    watch.released.set()

    assert span.attributes["code.function.name"] == "wait_for_database"
    assert f", in {body.__name__}" in span.attributes["code.stacktrace"]


@pytest.mark.parametrize("body", [in_a_pool, in_anyios_thread])
async def test_a_tool_that_hangs_on_after_its_run_is_cancelled_is_still_stalled(body, watch):
    await cancel(await start(watch, body))

    [span], [call] = watch.stalls(), watch.stuck_calls()
    assert (call["gen_ai.tool.name"], span.attributes["code.function.name"]) == (
        "lookup",
        "wait_for_database",
    )
    assert watch.gauge(catalog.RUN_STALLED)[0][1] > 0

    watch.released.set()
    await until(lambda: not watch.stuck_calls())
    assert watch.gauge(catalog.RUN_STALLED)[0][1] == 0


@pytest.mark.parametrize(("outcome", "stalls"), [("cancelled", 1), ("ok", 0)])
def test_an_open_call_outlives_its_run_as_a_stall_only_if_that_was_cut_short(
    outcome, stalls, watch
):
    run = ao.Run("support").start()

    def job():
        with ao.ToolCall("lookup", parent=run):
            watch.wait_for_database()

    with on_a_thread(watch, job):
        run.end(outcome=outcome)
        assert len(watch.stalls()) == len(watch.stuck_calls()) == stalls


@pytest.mark.parametrize(("error", "stalls"), [(TimeoutError, 1), (ValueError, 0)])
def test_a_thread_that_a_failed_tool_left_is_a_stall_only_after_a_timeout(error, stalls, watch):
    with pytest.raises(error), ao.Run("support"), ao.ToolCall("lookup"):
        threading.Thread(target=watch.wait_for_database).start()
        assert watch.entered.wait(60)
        raise error

    assert len(watch.stuck_calls()) == stalls


def test_an_idle_worker_is_no_stall_though_its_last_job_came_from_a_cancelled_call(watch):
    lines = queue.Queue()

    def ship_logs():
        lines.get()
        watch.wait_for_database()  # Until the next batch is due.

    worker = threading.Thread(target=ship_logs)
    worker.start()
    with pytest.raises(TimeoutError), ao.Run("support"), ao.ToolCall("lookup"):
        lines.put("looking")
        assert watch.entered.wait(60)
        raise TimeoutError

    assert watch.stuck_calls() == []


def test_a_thread_that_a_cancelled_call_left_is_not_silent_while_it_works_or_waits(watch):
    def job():
        with ao.ToolCall("refund") as refund, refund.waiting():
            watch.wait_for_database()

    with pytest.raises(TimeoutError), ao.ToolCall("lookup"):
        threading.Thread(target=job).start()
        assert watch.entered.wait(60)
        raise TimeoutError

    assert watch.stuck_calls() == []


def test_a_stream_that_its_reader_has_left_is_a_stall_only_while_a_thread_works_for_it(watch):
    @ao.agent("support")
    def answer(pool):
        with ao.ModelCall("gpt-4o"):
            yield "thinking"
        yield pool.submit(ao.tool(watch.wait_for_database))

    with ThreadPoolExecutor() as pool:
        stream = answer(pool)  # Starlette leaves such a one to the garbage collector.
        next(stream)
        while_idle = watch.stuck_calls(), watch.gauge(catalog.RUN_STALLED)[0][1]
        next(stream)
        assert watch.entered.wait(60)
        while_working = [call["gen_ai.tool.name"] for call in watch.stuck_calls()]
        watch.released.set()
        stream.close()

    assert (while_idle, while_working) == (([], 0), ["wait_for_database"])


def test_a_run_in_a_generator_is_a_stall_only_while_that_or_a_call_in_it_is_running(watch):
    def answer():
        with ao.Run("support"):
            yield "thinking"
            yield watch.wait_for_database()

    next(stream := answer())
    assert watch.stuck_calls() == []
    with ao.ToolCall("by the reader"):
        assert len(watch.stuck_calls()) == 1
    with on_a_thread(watch, lambda: next(stream)):
        assert len(watch.stuck_calls()) == 1
    stream.close()


def test_a_stream_is_stuck_on_the_thread_that_reads_it_now(watch):
    @ao.tool
    def lookup():
        yield "looking"
        yield watch.wait_for_database()

    next(stream := lookup())
    with on_a_thread(watch, lambda: list(stream)):
        [span] = watch.stalls()

    assert span.attributes["code.function.name"] == "wait_for_database"


COLLECTS_WHILE_STACKS_ARE_TAKEN = """
import faulthandler, gc, threading
from agent_otel.core.propagation import places

faulthandler.dump_traceback_later(20, exit=True)
for _ in range(20):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
place = places.here()
gc.collect()
garbage = [threading.local()]
garbage.append(garbage)
del garbage
gc.set_threshold(gc.get_count()[0] + 10)
assert places.stack(place) and gc.isenabled()
"""


def test_taking_stacks_cannot_deadlock_with_the_garbage_collector():
    subprocess.run([sys.executable, "-c", COLLECTS_WHILE_STACKS_ARE_TAKEN], check=True)


def test_a_model_call_outside_any_run_stalls_and_a_call_that_goes_on_can_stall_again(watch):
    with ao.ModelCall("gpt-4o") as call:
        watch.stalls()
        call.first_chunk()
        assert [s.attributes["gen_ai.request.model"] for s in watch.stalls()] == ["gpt-4o"] * 2
    assert watch.gauge(catalog.RUN_STALLED) in ([], [({"gen_ai.agent.name": ""}, 0)])


def test_waiting_for_a_person_is_no_stall(watch):
    watch._telemetry.metrics.gauges.stalls.seconds = 1e-9
    with ao.Run("support"), ao.ToolCall("refund") as call:
        with call.waiting():
            assert watch.stalls() == []
        assert len(watch.stalls()) == 1


def test_ten_thousand_stuck_runs_take_a_few_series_and_name_the_oldest(watch):
    runs = [ao.Run("support").start() for _ in range(10_000)]
    assert [call["trace_id"] for call in watch.stuck_calls()] == [r.trace_id for r in runs[:3]]
    assert watch.gauge(catalog.RUNS_ACTIVE)[0][1] == 10_000
    for run in runs:
        run.end()

    assert len(watch.gauge(catalog.STALLED_CALL)) == gauges.STALLS_NAMED


def test_the_oldest_are_named_however_long_the_search_takes(watch, monkeypatch):
    runs = [ao.Run("support").start() for _ in range(10)]
    clock = itertools.count(time.perf_counter_ns(), 10**9)  # As if each step were held up.
    with monkeypatch.context() as patch:
        for module in (base, stalls):
            patch.setattr(module, "perf_counter_ns", clock.__next__)
        named = [call["trace_id"] for call in watch.stuck_calls()]
    for run in runs:
        run.end()

    assert named == [run.trace_id for run in runs[:3]]


def test_traces_are_still_named_after_more_stalls_than_the_sdk_keeps_label_sets(watch):
    for _ in range(21):
        runs = [ao.Run(f"agent{number}").start() for number in range(100)]
        named = {call.get("trace_id") for call in watch.stuck_calls()}
        for run in runs:
            run.end()

    assert named == {run.trace_id for run in runs}


def test_a_looping_run_is_named_with_its_most_repeated_tool(watch):
    with ao.Run("support") as run:
        for number in range(gauges.LOOP_CALLS):
            assert watch.gauge(catalog.LOOPING_RUN) == []
            with ao.ToolCall("search" if number % 3 else "read"):
                pass
        labels = {"gen_ai.agent.name": "support", "gen_ai.tool.name": "search"}
        labels["trace_id"] = run.trace_id
        assert watch.gauge(catalog.LOOPING_RUN) == [(labels, gauges.LOOP_CALLS)]

    assert watch.gauge(catalog.LOOPING_RUN) == [(labels, 0)]
