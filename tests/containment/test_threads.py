"""A run's trace, guards, budget and stop follow its work into threads and pools."""

import asyncio
import contextvars
import gc
import queue
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from multiprocessing.pool import ThreadPool

import pytest
from opentelemetry import trace

import agent_otel as ao
from tests.containment.agents import helper, traces, try_delete


def on_executor(work, count):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, range(count)))


def on_the_loops_executor(work, count):
    async def gather():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(None, work, n) for n in range(count)))

    return asyncio.run(gather())


def on_multiprocessings_thread_pool(work, count):
    with ThreadPool(4) as pool:
        return pool.map(work, range(count))


def on_threads(work, count, make=lambda job: threading.Thread(target=job)):
    results = []
    for n in range(count):
        thread = make(lambda n=n: results.append(work(n)))
        thread.start()
        thread.join()
    return results


def on_timers(work, count):
    return on_threads(work, count, lambda job: threading.Timer(0, job))


def on_thread_subclasses(work, count):
    class Own(threading.Thread):
        def __init__(self, job):
            super().__init__(daemon=True)
            self.job = job

        def run(self):
            self.job()

    return on_threads(work, count, Own)


def on_workers_of_our_own(work, count):
    jobs, results = queue.Queue(), []

    def serve():
        while (n := jobs.get()) is not None:
            results.append(work(n))

    worker = threading.Thread(target=serve)
    worker.start()
    for n in (*range(count), None):
        jobs.put(n)
    worker.join()
    return results


def in_done_callbacks(work, count):
    results, go = [], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(go.wait)
        for n in range(count):
            future.add_done_callback(lambda _, n=n: results.append(work(n)))
        go.set()
    return results


every_way = pytest.mark.parametrize(
    "spread",
    [
        on_executor,
        on_the_loops_executor,
        on_multiprocessings_thread_pool,
        on_threads,
        on_timers,
        on_thread_subclasses,
        on_workers_of_our_own,
        in_done_callbacks,
    ],
)


@every_way
def test_sub_agents_are_guarded_and_in_one_trace(spread, seen, guard):
    with ao.Run("lead", hooks=guard):
        assert spread(helper, 20) == ["refused"] * 20
    assert traces(seen) == 1


@every_way
def test_sub_agents_spend_from_the_runs_budget(spread):
    @ao.agent
    def spender(task):
        with ao.ModelCall("m") as call:
            call.usage = ao.Usage(5000, 0)

    def spend(task):
        try:
            spender(task)
        except ao.Stop:
            return "stopped"

    with ao.Run("lead", hooks=ao.policies.budget(tokens=1000)) as run:
        spender("first")
        assert spread(spend, 19) == ["stopped"] * 19
    assert (run.outcome, run.usage.total_tokens) == ("stopped", 5000)


@every_way
def test_the_apps_own_span_is_the_runs_child(spread, seen):
    tracer = seen.tracer_provider.get_tracer("app")
    with ao.Run("lead"):
        spread(lambda n: tracer.start_span("query").end(), 1)
    assert seen.span("query").parent == seen.span("invoke_agent lead").context


def test_a_sub_agent_can_still_drop_its_parents_hooks(guard):
    free = ao.agent(try_delete, inherit=False)
    with ao.Run("lead", hooks=guard):
        assert on_executor(free, 2) == on_threads(free, 2) == ["deleted"] * 2


def test_the_apps_own_context_variables_stay_behind(guard):
    request = contextvars.ContextVar("request", default="unset")
    request.set("the caller's")
    with ao.Run("lead", hooks=guard):
        assert on_executor(lambda n: request.get(), 1) == ["unset"]
        assert on_threads(lambda n: request.get(), 1) == ["unset"]


@pytest.mark.parametrize("daemon", [False, True])
def test_a_thread_that_outlives_its_run_stays_in_it(daemon, seen, guard):
    go, results = threading.Event(), []

    def late():
        go.wait()
        results.extend([helper(), try_delete()])

    with ao.Run("lead", hooks=guard):
        thread = threading.Thread(target=late, daemon=daemon)
        thread.start()
    go.set()
    thread.join()
    assert (results, traces(seen)) == (["refused"] * 2, 1)


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ThreadPool])
def test_a_pools_worker_serves_each_task_in_its_own_run(kind, guard):
    def ask(work):
        is_executor = kind is ThreadPoolExecutor
        return pool.submit(work).result() if is_executor else pool.apply(work)

    with ao.Run("first", hooks=guard), kind(1) as pool:
        assert ask(helper) == "refused"
        assert contextvars.Context().run(ask, helper) == "deleted"
        with ao.Run("second", inherit=False) as second:
            assert ask(lambda: (ao.current(), helper())) == (second, "deleted")


def serve(jobs):
    while (job := jobs.get(timeout=30)) is not None:
        job()


class Server(threading.Thread):
    def __init__(self, jobs):
        super().__init__()
        self.jobs = jobs

    def run(self):
        while (job := self.jobs.get(timeout=30)) is not None:
            job()


def start_function(jobs):
    thread = threading.Thread(target=serve, args=(jobs,))
    thread.start()
    return thread


def start_subclass(jobs):
    thread = Server(jobs)
    thread.start()
    return thread


def start_library(jobs):
    """Its loop shows no queue, so only its being an installed package's daemon tells."""
    source = """
import threading
def start(next_job):
    thread = threading.Thread(target=lambda: [job() for job in iter(next_job, None)], daemon=True)
    thread.start()
    return thread
"""
    module = {}
    exec(compile(source, "/venv/site-packages/event_bus.py", "exec"), module)
    return module["start"](jobs.get)


def start_indirectly(jobs):
    thread = threading.Thread(target=lambda: serve(jobs))
    thread.start()
    return thread


@pytest.mark.parametrize(
    ("start", "kind"),
    [
        *product([start_function, start_subclass, start_library], [queue.Queue, queue.SimpleQueue]),
        (start_indirectly, queue.Queue),
    ],
)
def test_a_long_lived_thread_lets_go_of_a_run_that_has_ended(start, kind, seen, guard):
    jobs, answers = kind(), queue.Queue()

    def ask(work):
        jobs.put(lambda: answers.put(work()))
        return answers.get(timeout=30)

    def has_span():
        return trace.get_current_span().get_span_context().is_valid

    with ao.Run("outer", hooks=guard):
        with ao.Run("inner") as inner:
            thread = start(jobs)
            assert (ask(ao.current), ask(helper), ask(has_span)) == (inner, "refused", True)
        assert (ask(ao.current), ask(helper)) == (inner.parent, "refused")
    assert (ask(ao.current), ask(helper), ask(has_span)) == (None, "deleted", False)
    assert traces(seen) == 2

    held = weakref.ref(inner)
    del inner
    seen.operations.clear()
    gc.collect()
    assert held() is None
    jobs.put(None)
    thread.join()


def test_a_worker_does_each_job_in_the_run_that_put_it_once_its_own_has_ended(guard):
    jobs, go, results = queue.Queue(), threading.Event(), []

    def job():
        results.append((ao.current(), helper()))

    for each in (go.wait, job):  # Before the run, so its input.
        jobs.put(each)
    with ao.Run("first", hooks=guard):
        thread = start_indirectly(jobs)
        jobs.put(job)
        with ao.Run("sub-agent"):
            put_in_first = ao.bind(jobs.put)
    jobs.put(job)
    put_in_first(job)
    with ao.Run("second") as second:
        jobs.put(job)
        jobs.put(None)
        go.set()
        thread.join()
    refused, deleted = (None, "refused"), (None, "deleted")
    assert results == [refused, refused, deleted, refused, (second, "deleted")]


def test_a_queue_that_is_cleared_behind_its_back_keeps_no_run(guard):
    jobs = queue.Queue()
    with ao.Run("lead", hooks=guard) as run:
        jobs.put("dropped")
    held = weakref.ref(run)
    del run
    jobs.queue.clear()
    jobs.put("next")
    gc.collect()
    assert (held(), jobs.get_nowait()) == (None, "next")


def test_an_app_that_is_installed_as_a_package_is_no_library():
    source = """
import threading, agent_otel as ao
guard, go, results = ao.Hooks(), threading.Event(), []
guard.before(ao.ToolCall)(lambda call: False)
with ao.Run("lead", hooks=guard):
    thread = threading.Thread(target=lambda: (go.wait(), results.append(helper())), daemon=True)
    thread.start()
go.set()
thread.join()
"""
    module = {"helper": helper}
    exec(compile(source, "/venv/site-packages/our_app/main.py", "exec"), module)
    assert module["results"] == ["refused"]


def test_a_thread_pools_callback_is_guarded(guard):
    results = []
    with ThreadPool(1) as pool, ao.Run("lead", hooks=guard):
        pool.apply_async(int, (), {}, lambda _: results.append(helper())).wait()
    assert results == ["refused"]


def test_a_bound_job_keeps_its_run_on_any_worker(guard):
    jobs, answers = queue.SimpleQueue(), queue.Queue()
    with ao.Run("first"):
        thread = start_function(jobs)
        with ao.Run("second", hooks=guard, inherit=False):
            job = ao.bind(lambda: answers.put(helper()))
    for each in (job, None):
        jobs.put(each)
    thread.join()
    assert answers.get_nowait() == "refused"


def test_a_thread_that_is_kept_does_not_keep_its_run(guard):
    with ao.Run("lead", hooks=guard) as run:
        thread = threading.Thread(target=helper)
        thread.start()
        thread.join()
        with pytest.raises(RuntimeError, match="once"):
            thread.start()
    held = weakref.ref(run)
    del run
    gc.collect()
    assert held() is None
    assert "run" not in vars(thread)


@pytest.mark.parametrize(
    "trigger",
    ["ao.setup()", "ao.instrument()", "ao.Hooks().on_end()(print)"],
)
def test_nothing_is_patched_until_it_is_needed(trigger):
    program = f"""
import os, threading
from concurrent.futures import ThreadPoolExecutor
os.environ["OTEL_SDK_DISABLED"] = "true"
before = threading.Thread.start, ThreadPoolExecutor.submit
import agent_otel as ao, agent_otel.policies
with ao.Run("quiet"):
    assert (threading.Thread.start, ThreadPoolExecutor.submit) == before
{trigger}
with ao.Run("lead") as run, ThreadPoolExecutor() as pool:
    assert pool.submit(ao.current).result() is run
"""
    subprocess.run([sys.executable, "-c", program], check=True)
