"""A task that outlives its run stays in it, unless it goes on to serve others."""

import asyncio

import pytest

import agent_otel as ao
from tests.containment.agents import async_helper, helper, traces, try_delete


async def later(go, work):
    await go.wait()
    return work()


async def test_a_leftover_tasks_runs_and_calls_stay_guarded(seen, guard):
    go = asyncio.Event()
    with ao.Run("lead", hooks=guard):
        tasks = [asyncio.create_task(later(go, work)) for work in (helper, try_delete)]
        tasks.append(asyncio.create_task(async_helper()))
    go.set()
    assert await asyncio.gather(*tasks) == ["refused"] * 3
    assert traces(seen) == 1


@pytest.mark.parametrize("limit", [{"tokens": 10}, {"seconds": 0.05}])
async def test_a_leftover_task_spends_from_the_same_budget(limit):
    async def spend_for_ever():
        while True:
            await asyncio.sleep(0.01)
            with ao.Run("late"), ao.ModelCall("m") as call:
                call.usage = ao.Usage(6, 0)

    with ao.Run("lead", hooks=ao.policies.budget(**limit)):
        task = asyncio.create_task(spend_for_ever())
    with pytest.raises(ao.Stop):
        await asyncio.wait_for(task, 20)


async def test_a_leftover_task_can_start_afresh(seen, guard):
    with ao.Run("lead", hooks=guard):
        task = asyncio.create_task(ao.Run("fresh", inherit=False).acall(try_delete))
    assert (await task, traces(seen)) == ("deleted", 2)


async def test_a_worker_task_lets_go_of_a_run_that_has_ended(seen, guard):
    jobs = asyncio.Queue()

    async def serve():
        while True:
            answer = await asyncio.wait_for(jobs.get(), 60)
            answer.set_result((try_delete(), await asyncio.create_task(async_helper())))

    async def ask():
        jobs.put_nowait(answer := asyncio.Future())
        return await answer

    with ao.Run("first", hooks=guard):
        worker = asyncio.create_task(serve())
        assert await ask() == ("refused", "refused")
    assert await ask() == ("deleted", "deleted")
    assert traces(seen) == 3
    worker.cancel()


async def test_a_runs_own_workers_stay_stopped_when_its_budget_ends_it(guard):
    jobs, spent = asyncio.Queue(), []
    for n in range(20):
        jobs.put_nowait(n)

    async def work():
        while not jobs.empty():
            await jobs.get()
            with ao.ModelCall("m") as call:
                call.usage = ao.Usage(500, 0)
            spent.append(try_delete())
            await asyncio.sleep(0.01)

    limits = [guard, ao.policies.budget(tokens=1000)]
    with pytest.raises(ao.Stop), ao.Run("lead", hooks=limits):
        await asyncio.gather(*(workers := [asyncio.create_task(work()) for _ in range(2)]))
    await asyncio.gather(*workers, return_exceptions=True)
    assert spent == ["refused"] * 3


async def test_a_run_that_waits_on_a_queue_is_left_as_usual(seen, guard):
    jobs = asyncio.Queue()
    with ao.Run("first", hooks=guard):
        jobs.put_nowait("answer")
        await asyncio.ensure_future(jobs.get())
    assert (helper(), traces(seen)) == ("deleted", 2)


async def test_a_task_that_a_worker_starts_keeps_its_own_jobs_run(guard):
    jobs, go, tasks = asyncio.Queue(), asyncio.Event(), []

    async def dispatch():
        while await jobs.get():
            tasks.append(asyncio.create_task(later(go, helper)))

    with ao.Run("first"):
        dispatcher = asyncio.create_task(dispatch())
    jobs.put_nowait("from outside")
    with ao.Run("second", hooks=guard):
        jobs.put_nowait("guarded")
    jobs.put_nowait(None)
    await dispatcher
    go.set()
    assert await asyncio.gather(*tasks) == ["deleted", "refused"]


async def test_a_server_that_a_run_starts_does_not_keep_it(guard):
    async def handle(reader, writer):
        writer.write(helper().encode())
        writer.close()

    async def ask():
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        answer = await reader.read()
        writer.close()
        return answer

    with ao.Run("first", hooks=guard):
        server = await asyncio.start_server(handle, "127.0.0.1", 0)
        assert await ask() == b"refused"
    assert await ask() == b"deleted"
    server.close()


async def test_a_job_that_schedules_itself_is_cut_into_traces_and_stays_guarded(seen, guard):
    results, done = [], asyncio.Event()

    def tick():
        with ao.Run("tick"):
            results.append(try_delete())
            asyncio.get_running_loop().call_soon(tick if len(results) < 250 else done.set)

    with ao.Run("lead", hooks=guard):
        asyncio.get_running_loop().call_soon(tick)
    await done.wait()
    assert (results, traces(seen)) == (["refused"] * 250, 3)
    assert seen.metric("agent_otel_limit_hits_total", limit="late_runs") == 2
