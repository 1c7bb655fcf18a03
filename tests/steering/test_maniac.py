"""What Maniac's hooks promise, on the reference agent."""

import re
import time

import pytest

import agent_otel as ao
from agent_otel import policies
from tests.reference.scripts import DELEGATE, PLAN, READ
from tests.support.otlp_receiver import wait_until

REMINDER = {"role": "system", "content": "Be brief."}


def test_before_a_step_rewrite_its_messages(scripted):
    ao.hooks.before(ao.Step)(lambda step: step.messages.append(REMINDER))
    agent = scripted(PLAN, READ, READ, "done")
    agent.run("task")
    assert [request.count(REMINDER) for request in agent.model.requests] == [0, 1, 1, 1]


def test_before_a_step_stop_without_another_model_call(scripted, seen):
    ao.hooks.before(ao.Step, where=lambda s: s.index == 1)(lambda s: ao.Stop(output="so far"))
    agent = scripted(PLAN, READ, "done")
    with pytest.raises(ao.Stop):
        agent.run("task")
    run = seen.operation(ao.Run)
    assert (run.outcome, run.output, len(agent.model.requests)) == ("stopped", "so far", 2)


def test_after_a_step(scripted):
    heard = []
    ao.hooks.after(ao.Step)(lambda step: heard.append((step.index, step.final, step.text)))
    scripted(PLAN, READ, "done").run("task")
    assert heard == [(0, False, ""), (1, True, "done")]


def test_veto_finishing_and_inject_a_continuation(scripted):
    @ao.hooks.after(ao.Step)
    def insist(step):
        if step.final and "source" not in step.text:
            raise ao.Reject("Name your source.")

    agent = scripted(PLAN, "alpha", "alpha; source: notes")
    assert agent.run("task") == "alpha; source: notes"
    assert agent.model.requests[-1][-2:] == [
        {"role": "assistant", "content": "alpha"},
        {"role": "user", "content": "Name your source."},
    ]


def requests_until_stopped(agent):
    with pytest.raises(ao.Stop):
        agent.run("task")
    return len(agent.model.requests)


def test_stop_on_a_step_count(scripted):
    agent = scripted(PLAN, READ, READ, READ, "done", hooks=policies.budget(steps=2))
    assert requests_until_stopped(agent) == 3


def test_stop_on_tokens(scripted, seen):
    requests_until_stopped(scripted(PLAN, *[READ] * 9, hooks=policies.budget(tokens=1000)))
    used = [call.usage.total_tokens for call in seen.find(ao.ModelCall, "*") if call.usage]
    assert sum(used[:-1]) <= 1000 < sum(used)


def test_stop_on_wall_time(scripted, seen):
    agent = scripted(PLAN, READ, "done", hooks=policies.budget(seconds=0.3))
    began = time.monotonic()
    agent.hooks.after(ao.ToolCall)(lambda call: wait_until(lambda: call.run.duration > 0.3))
    assert requests_until_stopped(agent) <= 2
    assert time.monotonic() - began > 0.3
    assert "s have passed" in seen.operation(ao.Run).error.reason


def test_stop_on_a_pattern_in_the_response(scripted, seen):
    gives_up = policies.stop_when(lambda step: re.search(r"give up", step.text))
    assert requests_until_stopped(scripted(PLAN, READ, "I give up.", hooks=gives_up)) == 3
    assert seen.operation(ao.Run).output == "I give up."


def test_stop_on_any_predicate(scripted, folder):
    is_written = policies.stop_when(lambda step: (folder / "b").exists())
    writes = [[("write_file", {"path": name, "text": ""})] for name in "abc"]
    assert requests_until_stopped(scripted(PLAN, *writes, hooks=is_written)) == 3


def test_later_hooks_see_earlier_hooks_changes(scripted):
    heard = []
    ao.hooks.before(ao.Step)(lambda step: setattr(step, "messages", [REMINDER]))
    ao.hooks.before(ao.Step)(lambda step: heard.append(step.messages))
    ao.hooks.after(ao.Step)(lambda step: setattr(step, "output", "edited"))
    ao.hooks.after(ao.Step)(lambda step: heard.append(step.output))
    scripted(PLAN, "done").run("task")
    assert heard == [[REMINDER], "edited"]


@pytest.mark.parametrize(("inherits", "names"), [(True, ["reader"]), (False, [])])
def test_sub_agents_inherit_or_not(inherits, names, scripted):
    agent, heard = scripted(PLAN, DELEGATE, "alpha", "done", sub_agent_inherits=inherits), []
    agent.hooks.before(ao.Step)(lambda step: heard.append(step.run.name))
    agent.run("task")
    assert heard == ["reference", *names, "reference"]


def test_a_live_event_per_step_with_its_index_and_the_budget_used(scripted, seen):
    heard = []

    @ao.hooks.on_end(ao.Step)
    def note(step):
        heard.append((step.index, step.run.outcome, step.run.usage.input_tokens))

    scripted(PLAN, READ, "done").run("task")
    plan, first, second = (call.usage.input_tokens for call in seen.find(ao.ModelCall))
    assert heard == [(0, None, plan + first), (1, None, plan + first + second)]
    events = [event.attributes for event in seen.span("invoke_agent reference").events]
    exported = [(e["agent_otel.step.index"], e["agent_otel.run.input_tokens"]) for e in events]
    assert exported == [(index, tokens) for index, _, tokens in heard]
