"""A hook's own model call counts, and does not set that hook off again."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import agent_otel as ao
from tests.counting.asking import ask, totals
from tests.support.model_script import REQUEST_MODEL, Tokens

ONE = Tokens(1, 1)


def directly(work):
    work()


def in_a_pool(work):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()


def in_a_sub_agent(work):
    with ao.Run("judge", inherit=False), ao.ToolCall("think"):
        work()


@pytest.mark.parametrize("where", [directly, in_a_pool, in_a_sub_agent])
@pytest.mark.parametrize("phase", ["on_start", "before", "around", "after", "on_end"])
def test_a_hook_that_asks_a_model_runs_once(phase, where, client, model, seen):
    judged = []

    def judge(call, proceed=lambda: None):
        judged.append(call)
        assert len(judged) == 1
        where(lambda: ask(client, model, ONE))
        return proceed()

    getattr(ao.hooks, phase)(ao.ModelCall)(judge)
    with ao.Run("support") as run:
        ao.ModelCall(REQUEST_MODEL).call(lambda call: ask(client, model))

    assert (totals(seen), run.usage.total_tokens) == ((101, 11), 112)
    assert len(seen.find(ao.ModelCall)) == 2


def test_a_watcher_outside_any_run_does_not_see_the_call_that_its_pool_makes(client, model, seen):
    ao.instrument(client)
    judged = []

    @ao.hooks.on_end(ao.ModelCall)
    def judge(call):
        judged.append(call)
        assert len(judged) == 1
        in_a_pool(lambda: ask(client, model, ONE))

    ask(client, model)
    assert totals(seen) == (101, 11)


async def test_a_task_that_a_guard_leaves_behind_does_not_set_it_off(client, model, seen):
    tasks = []

    @ao.hooks.before(ao.ModelCall)
    def judge(call):
        assert not tasks
        tasks.append(asyncio.ensure_future(asyncio.to_thread(ask, client, model, ONE)))

    async with ao.Run("support"):
        ask(client, model)
        await tasks[0]

    assert totals(seen) == (101, 11)


def test_nor_does_it_set_off_the_same_plug_ins_other_hooks(client, model, seen):
    class Judge:
        @ao.hook_method("before", ao.ModelCall)
        def question(self, call):
            ask(client, model, ONE)

        @ao.hook_method("after", ao.ModelCall)
        def answer(self, call):
            ask(client, model, ONE)

    with ao.Run("support", hooks=Judge()):
        ask(client, model)

    assert totals(seen) == (102, 12)


def test_judges_stop_judging_each_others_requests(client, model, seen):
    for _ in range(3):
        ao.hooks.before(ao.ModelCall)(lambda call: ask(client, model, ONE))
    with ao.Run("first"):
        ask(client, model)
    with ao.Run("second") as run:
        ask(client, model)

    assert run.usage.input_tokens == 103


def test_other_guards_judge_a_guards_call(client, model, seen):
    ao.hooks.before(ao.ToolCall)(lambda call: ask(client, model, ONE))
    ao.hooks.before(ao.ModelCall)(lambda call: False)
    with pytest.raises(ao.Reject), ao.Run("support"), ao.ToolCall("refund"):
        pass

    assert (seen.operation(ao.ModelCall).outcome, totals(seen)) == ("rejected", (0, 0))


def test_a_guard_still_judges_the_tools_of_an_agent_that_it_consults(seen):
    @ao.hooks.before(ao.ToolCall)
    def guard(call):
        if call.name == "refund":
            with ao.Run("judge"), ao.ToolCall("delete"):
                pass
        return call.name != "delete"

    with pytest.raises(ao.Reject), ao.ToolCall("refund"):
        pass

    assert seen.operation(ao.ToolCall, "delete").outcome == "rejected"


def test_the_body_inside_an_around_hook_is_not_that_hooks_work(client, model, seen):
    wrapped = []

    @ao.hooks.around(ao.ToolCall, ao.ModelCall)
    def timed(op, proceed):
        wrapped.append(op.name)
        with ao.Action("timing"):
            return proceed()

    body = lambda call: ask(client, model)  # noqa: E731
    ao.ToolCall("search").call(lambda tool: ao.ModelCall("own").call(body))

    assert (wrapped, totals(seen)) == (["search", "own"], (100, 10))
