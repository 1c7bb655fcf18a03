"""A guarded agent travels to another process, as Ray and Vertex send it, with its guards."""

import pickle
import subprocess
import sys

import cloudpickle
import pytest

import agent_otel as ao
from agent_otel import policies


def in_another_process(function):
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"
    done = subprocess.run(
        [sys.executable, "-c", program], input=cloudpickle.dumps(function), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def with_own_guard():
    hooks = policies.rate_limit("delete", 100)
    hooks.add(policies.webhook("http://127.0.0.1:9/unused", ao.Plan))
    hooks.before(ao.ToolCall, "del*", agent="w*", name="own")(lambda call: False)
    return hooks


def with_plugin():
    class Plugin:
        @ao.hook_method("before", ao.ToolCall)
        def plugin(self, call):
            return False

    return Plugin()


@pytest.mark.parametrize(
    ("make", "decider"),
    [
        (lambda: policies.budget(cost=0.01), "budget"),
        (lambda: policies.approval("delete", ask=lambda call: False), "approval"),
        (lambda: policies.rate_limit("delete", 1, 600, max_wait=0), "rate_limit"),
        (lambda: policies.stop_on_repeats(1), "stop_on_repeats"),
        (lambda: policies.stop_when(lambda step: True), "stop_when"),
        (with_own_guard, "own"),
        (with_plugin, "plugin"),
    ],
)
def test_an_agent_keeps_its_guards(make, decider):
    @ao.tool
    async def delete():
        return "deleted"

    @ao.agent(hooks=make())
    async def worker():
        for _ in range(3):
            with ao.ModelCall("gpt-4o", "openai") as call:
                call.usage = ao.Usage(3000, 0)  # $0.0075
            await delete()

    def run():
        import asyncio

        try:
            asyncio.run(worker())
        except (ao.Stop, ao.Reject) as signal:
            return signal.by

    assert run() == decider  # So that it is pickled after use.
    assert in_another_process(run) == decider


def test_a_guard_for_one_object_follows_that_object():
    hooks = ao.Hooks()

    class Worker:
        @ao.agent(hooks=hooks)
        def work(self):
            return "worked"

    guarded, free = Worker(), Worker()
    hooks.before(ao.Run, instance=guarded)(lambda run: False)

    def run():
        try:
            guarded.work()
        except ao.Reject:
            return free.work()

    assert in_another_process(run) == "worked"


def test_plain_pickle_takes_a_policy_and_leaves_the_process_its_own_hooks():
    assert pickle.loads(pickle.dumps(ao.hooks)) is ao.hooks
    limit = pickle.loads(pickle.dumps(policies.budget(steps=0)))
    with pytest.raises(ao.Stop), ao.Run("agent", hooks=limit):
        ao.Step().call(pytest.fail)
