"""What Colony's hooks promise, on plain objects and on the reference agent."""

import pytest

import agent_otel as ao
from tests.reference.scripts import PLAN, READ


def audited(fn):
    fn.is_audited = True
    return fn


class Worker:
    def __init__(self):
        self.ran = 0

    @ao.hookable
    def double(self, number):
        self.ran += 1
        return number * 2

    @audited
    @ao.hookable
    def save(self):
        return "saved"

    @ao.hookable
    async def fetch(self, key):
        return key.upper()


class Senior(Worker):
    pass


async def test_any_method_is_made_hookable(seen):
    assert (Worker().double(2), await Senior().fetch("a")) == (4, "A")
    assert [span.name for span in seen.spans] == ["Worker.double", "Senior.fetch"]


def test_before_changes_arguments():
    ao.hooks.before("*.double")(lambda call: call.args.update(number=10))
    assert Worker().double(2) == 20


def test_after_changes_the_result():
    ao.hooks.after("*.double")(lambda call: setattr(call, "output", call.output + 1))
    assert Worker().double(2) == 5


@pytest.mark.parametrize("times", [0, 1, 3])
def test_around_decides_whether_and_how_often_it_runs(times):
    ao.hooks.around("*.double")(lambda call, proceed: [proceed() for _ in range(times)])
    worker = Worker()
    assert (worker.double(2), worker.ran) == ([4] * times, times)


def test_around_answers_for_an_agents_tool(scripted, folder):
    (folder / "notes.txt").unlink()
    ao.hooks.around(ao.ToolCall)(lambda call, proceed: "from the cache")
    agent = scripted(PLAN, READ, "done")
    agent.run("task")
    assert agent.model.last_heard == "from the cache"


WORKER, SENIOR = Worker(), Senior()
IS_AUDITED = ao.match(where=lambda call: hasattr(call.function, "is_audited"))


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        pytest.param(ao.match("Sen*"), "Senior.double Senior.save", id="pattern"),
        pytest.param(ao.match(cls=Senior), "Senior.double Senior.save", id="class"),
        pytest.param(ao.match(instance=WORKER), "Worker.double Worker.save", id="instance"),
        pytest.param(ao.match("*.double"), "Worker.double Senior.double", id="method name"),
        pytest.param(IS_AUDITED, "Worker.save Senior.save", id="decorator mark"),
        pytest.param(ao.match(cls=Senior) & IS_AUDITED, "Senior.save", id="and"),
        pytest.param(ao.match("S*") | IS_AUDITED, "Worker.save Senior.double Senior.save", id="or"),
        pytest.param(~IS_AUDITED, "Worker.double Senior.double", id="not"),
    ],
)
def test_selection(selector, expected):
    heard = []
    ao.hooks.before(selector)(lambda call: heard.append(call.name))
    for worker in (WORKER, SENIOR):
        worker.double(1)
        worker.save()
    assert " ".join(heard) == expected


def test_higher_priority_runs_first_and_outermost():
    heard = []
    for priority in (0, 10, -10):
        ao.hooks.before(priority=priority)(lambda call, p=priority: heard.append(p))
        ao.hooks.around(priority=priority)(lambda call, proceed, p=priority: f"{p}({proceed()})")
    assert Worker().save() == "10(0(-10(saved)))"
    assert heard == [10, 0, -10]


def test_a_crash_that_is_raised_keeps_the_method_from_running(seen):
    ao.hooks.before(on_error="raise")(lambda call: 1 / 0)
    worker = Worker()
    with pytest.raises(ZeroDivisionError):
        worker.double(2)
    assert (worker.ran, len(seen.hook_errors)) == (0, 1)
    seen.hook_errors.clear()


@pytest.mark.parametrize(("on_error", "is_logged"), [("log", True), ("ignore", False)])
def test_a_crash_that_is_logged_or_ignored_lets_the_method_run(on_error, is_logged, seen, caplog):
    ao.hooks.before(on_error=on_error, name="broken")(lambda call: 1 / 0)
    assert Worker().double(2) == 4
    assert ("'broken' crashed" in caplog.text) == is_logged
    seen.hook_errors.clear()


def test_an_agents_hooks_are_its_own(scripted):
    watched, other, heard = scripted(PLAN, READ, "done"), scripted(PLAN, READ, "done"), []
    watched.hooks.before(ao.ToolCall)(lambda call: heard.append(call.run.instance))
    other.run("task")
    watched.run("task")
    assert heard == [watched]


def test_hook_methods_are_discovered_on_an_object(scripted):
    class Meter:
        def __init__(self):
            self.heard = []

        @ao.hook_method("after", ao.ToolCall)
        def tool(self, call):
            self.heard.append(call.name)

        @ao.hook_method("on_end", ao.Run)
        def run(self, run):
            self.heard.append(run.outcome)

    meter = Meter()
    scripted(PLAN, READ, "done", hooks=meter).run("task")
    assert meter.heard == ["read_file", "ok"]
