import asyncio
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

import agent_otel as ao
from agent_otel.policies import _rate_limit, budget, rate_limit, stop_on_repeats, stop_when


def think(model="priced"):
    def body(call):
        call.usage = ao.Usage(90, 10)
        return "thought"

    return ao.ModelCall(model).call(body)


def loop(turns=10):
    for index in range(turns):
        with ao.Step() as step:
            step.output = f"{think()} {index}"


def calls_made(seen):
    return sum(call.outcome == "ok" for call in seen.find(ao.ModelCall))


@pytest.mark.parametrize("limit", [{"steps": 3}, {"tokens": 200}, {"cost": 0.00025}])
def test_a_budget_counts_sub_agents_and_stops_the_outermost_run_it_applies_to(limit, seen):
    with ao.Run("unbudgeted") as outer:
        loop(2)
        with pytest.raises(ao.Stop, match="over budget"), ao.Run("boss", hooks=budget(**limit)):
            loop(1)
            ao.Run("helper").call(lambda run: loop())
    boss = seen.operation(ao.Run, "boss")
    assert (calls_made(seen), boss.step_count, boss.usage.total_tokens) == (5, 3, 300)
    assert (outer.outcome, boss.outcome, boss.error.by) == ("ok", "stopped", "budget")
    assert seen.span("invoke_agent boss").attributes["agent_otel.stopped_by"] == "budget"
    stops = {"gen_ai_agent_name": "boss", "stopped_by": "budget"}
    assert seen.metric("agent_otel_run_stops_total", **stops) == 1


def test_each_run_gets_the_whole_budget_and_may_use_all_of_it():
    ao.hooks.add(budget(steps=2, tokens=200))
    runs = [ao.Run("agent"), ao.Run("agent")]
    for run in runs:
        run.call(lambda run: loop(2))
    assert [run.outcome for run in runs] == ["ok", "ok"]


def test_a_loop_without_steps_takes_one_with_each_model_call(seen):
    with pytest.raises(ao.Stop), ao.Run("agent", hooks=budget(steps=2)):
        [think() for _ in range(5)]
    assert calls_made(seen) == 2


def test_a_time_budget_stops_the_next_call():
    run = ao.Run("agent", hooks=budget(seconds=60)).start(at=time.time() - 61)
    with pytest.raises(ao.Stop, match="of 60 s"):
        ao.ToolCall("t", parent=run).call(lambda op: pytest.fail("the body ran"))
    run.end()


def test_a_budget_warns_of_what_it_cannot_count(caplog):
    with ao.Run("agent", hooks=budget(cost=1, tokens=1000)):
        think("unlisted")
        think("unlisted")
        ao.ModelCall("mute").call(lambda call: "no usage")
    assert caplog.text.count("unpriced calls of 'unlisted'") == 1
    assert "'mute', which report no tokens" in caplog.text


def test_a_cost_budget_works_without_setup():
    program = """
import agent_otel as ao
try:
    with ao.Run("agent", hooks=ao.policies.budget(cost=1)):
        for _ in range(5):
            with ao.ModelCall("gpt-4o", provider="openai") as call:
                call.usage = ao.Usage(1_000_000, 0)
            print("called")
except ao.Stop as stop:
    print(stop.by)
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"called\nbudget\n"


@pytest.mark.parametrize(
    "make",
    [
        budget,
        lambda: budget(steps=1.5),
        lambda: budget(cost="5"),
        lambda: budget(seconds=float("nan")),
        lambda: budget(tokens=-1),
        lambda: stop_on_repeats(0),
        lambda: rate_limit(ao.ToolCall, 0),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(make):
    with pytest.raises(ao.ConfigError):
        make()


async def async_condition(step):
    return "1" in step.text


@pytest.mark.parametrize("condition", [lambda step: "1" in step.text, async_condition])
def test_stop_when_keeps_the_output(condition, seen):
    with pytest.raises(ao.Stop), ao.Run("agent", hooks=stop_when(condition)) as run:
        loop()
    assert (run.output, run.error.by, calls_made(seen)) == ("thought 1", "stop_when", 2)


def test_stop_when_judges_each_model_call_of_a_loop_that_opens_no_steps(seen):
    guard = stop_when(lambda step: step.index == 1 and step.text == "thought")
    with pytest.raises(ao.Stop) as stopped, ao.Run("agent", hooks=guard):
        for _ in range(10):
            think()
    assert (calls_made(seen), stopped.value.output) == (2, "thought")


def test_repeats_are_the_same_tool_with_the_same_arguments_in_any_order():
    cycle = {}
    cycle["self"] = cycle
    ran = []
    calls = [("a", {"x": 1, "y": 2}), ("a", {"x": 2}), ("b", {"x": 1, "y": 2}), ("a", cycle)]
    calls += [("a", {"y": 2, "x": 1})] * 2

    def body(run):
        for name, args in calls:
            ao.ToolCall(name, args).call(ran.append)

    with pytest.raises(ao.Stop) as raised:
        ao.Run("agent", hooks=stop_on_repeats(2)).call(body)
    assert (len(ran), raised.value.by) == (5, "stop_on_repeats")


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when the rate limit sleeps."""
    clock = SimpleNamespace(now=1000.0, monotonic_ns=lambda: round(clock.now * 1e9))
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(_rate_limit, "time", clock)
    return clock


def test_calls_over_the_rate_wait_their_turn(clock, seen):
    ao.hooks.add(rate_limit("search", 2, 60))
    began = [ao.ToolCall("search").call(lambda op: round(clock.now - 1000)) for _ in range(5)]
    assert began == [0, 0, 60, 60, 120]
    assert seen.spans[2].attributes["agent_otel.delayed_by"] == "rate_limit"


def test_calls_that_would_wait_too_long_are_rejected(clock, seen):
    ao.hooks.add(rate_limit(ao.ToolCall, 1, 60, max_wait=30))
    ao.ToolCall("search").call(lambda op: None)
    with pytest.raises(ao.Reject):
        ao.ToolCall("search").call(lambda op: pytest.fail("the body ran"))
    assert clock.now == 1000
    assert seen.metric("agent_otel_tool_rejections_total", rejected_by="rate_limit") == 1


async def test_waiting_for_the_rate_does_not_block_the_loop():
    ao.hooks.add(rate_limit(ao.ToolCall, 1, 3600))
    first, second = (
        asyncio.create_task(ao.ToolCall("search").acall(lambda op: "ran")) for _ in range(2)
    )
    assert (await first, second.done()) == ("ran", False)
    second.cancel()
    await asyncio.wait([second])


def test_repeats_of_something_other_than_tools_are_refused_at_set_up():
    with pytest.raises(ao.ConfigError, match="tool calls"):
        stop_on_repeats(3, ao.ModelCall)


def in_a_hookable_method():
    ao.hookable(think)()


def beside_a_sub_agent_with_steps():
    think()
    ao.Run("helper").call(lambda run: loop(1))


def in_a_sub_agent_inside_a_step():
    with ao.Step(), ao.Run("helper"):
        [think() for _ in range(10)]


@pytest.mark.parametrize(
    ("turn", "calls"),
    [
        (in_a_hookable_method, 4),
        (beside_a_sub_agent_with_steps, 4),
        (in_a_sub_agent_inside_a_step, 3),
    ],
)
def test_model_calls_of_a_loop_without_steps_count_wherever_that_loop_is(turn, calls, seen):
    with pytest.raises(ao.Stop), ao.Run("agent", hooks=budget(steps=4)):
        [turn() for _ in range(10)]
    assert calls_made(seen) == calls


def test_a_model_call_ahead_of_a_runs_first_step_uses_up_none():
    with ao.Run("agent", hooks=budget(steps=2)) as run:
        think()
        loop(2)
    assert (run.outcome, run.step_count) == ("ok", 2)


def test_a_new_object_at_a_freed_ones_address_is_no_repeat(seen):
    class Query:
        pass

    search = ao.tool(lambda query: None)
    with ao.Run("agent", hooks=stop_on_repeats(1)) as run:
        for _ in range(50):
            search(Query())
            seen.operations.clear()  # Or it would keep each query alive.
    assert run.outcome == "ok"

    same = Query()
    with pytest.raises(ao.Stop), ao.Run("agent", hooks=stop_on_repeats(1)):
        search(same)
        search(same)
