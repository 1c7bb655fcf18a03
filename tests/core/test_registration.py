import gc
import weakref

import pytest

import agent_otel as ao


def call_tool(name="t"):
    return ao.ToolCall(name).call(lambda op: "done")


def noting(log, label):
    return lambda op: log.append(label)


def test_priority_then_registration_order_holds_across_all_hooks_in_force():
    log, own, plugin = [], ao.Hooks(), ao.Hooks()
    plugin.before(ao.ToolCall)(noting(log, "plug-in, added last"))
    own.before(ao.ToolCall)(noting(log, "own"))
    ao.hooks.before(ao.ToolCall, priority=-1)(noting(log, "low"))
    ao.hooks.before(ao.ToolCall)(noting(log, "global"))
    own.before(ao.ToolCall, priority=5)(noting(log, "high"))
    ao.hooks.add(plugin)
    with ao.Run("agent", hooks=own):
        call_tool()
    assert log == ["high", "own", "global", "plug-in, added last", "low"]


def test_an_agents_hooks_reach_its_sub_agents_once_and_no_one_else():
    log, own = [], ao.Hooks()
    own.before(ao.ToolCall)(lambda call: log.append(call.name))
    ao.hooks.before(ao.ToolCall, "isolated")(noting(log, "global"))
    with ao.Run("parent", hooks=own):
        ao.Run("child").call(lambda run: call_tool("inherited"))
        ao.Run("child", hooks=[own]).call(lambda run: call_tool("given twice"))
        ao.Run("child", inherit=False).call(lambda run: call_tool("isolated"))
    call_tool("outside")
    assert log == ["inherited", "given twice", "global"]


def test_remove_takes_the_first_registration_and_is_silent_if_there_is_none():
    log = []
    hook = ao.hooks.before()(noting(log, "before"))
    ao.hooks.on_end()(hook)
    ao.hooks.remove(hook)
    call_tool()
    assert (len(log), ao.hooks.has(hook)) == (1, True)
    ao.hooks.remove(hook)
    ao.hooks.remove(hook)
    call_tool()
    assert (len(log), ao.hooks.has(hook)) == (1, False)


def test_a_plug_in_stays_live_and_cannot_contain_itself():
    log, plugin = [], ao.Hooks()
    ao.hooks.add(plugin)
    ao.hooks.add(plugin)
    call_tool()
    plugin.on_end(log.append)
    call_tool()
    assert len(log) == 1
    with pytest.raises(ValueError, match="itself"):
        plugin.add(ao.hooks)
    ao.hooks.remove(plugin)
    assert not ao.hooks.has(plugin)


def test_marked_methods_are_discovered_without_running_properties():
    class Base:
        @ao.hook_method("before", ao.ToolCall)
        def first(self, call):
            self.log.append("first")

    class Audit(Base):
        def __init__(self):
            self.log = []

        @property
        def trap(self):
            raise AssertionError

        @ao.hook_method("on_start", ao.ToolCall)
        @ao.hook_method("on_end", ao.ToolCall)
        def both(self, call):
            self.log.append(call.outcome)

    audit = Audit()
    ao.hooks.add(audit)
    call_tool()
    ao.hooks.remove(audit)
    call_tool()
    assert audit.log == [None, "first", "ok"]


def test_a_hook_removed_meanwhile_still_sees_the_end_of_what_it_saw_start(ended):
    with ao.Run("agent") as run:
        ao.hooks.clear()
    assert ended == [run]


class Worker:
    @ao.hookable
    def work(self):
        pass


class Specialist(Worker):
    pass


WORKER, SPECIALIST = Worker(), Specialist()
EVERYTHING = {"read_a", "write_a", "gpt", "Worker.work", "Specialist.work", "support"}


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        (ao.match(), EVERYTHING),
        (ao.match(ao.Operation), EVERYTHING),
        (ao.match(ao.ToolCall, ao.ModelCall), {"read_a", "write_a", "gpt"}),
        (ao.match((ao.ToolCall, ao.Run), "w*", "s*"), {"write_a", "support"}),
        (ao.match("*.work"), {"Worker.work", "Specialist.work"}),
        (ao.match(ao.Action, cls=Worker), {"Worker.work", "Specialist.work"}),
        (ao.match(cls=Specialist), EVERYTHING - {"Worker.work"}),
        (ao.match(instance=WORKER), {"Worker.work"}),
        (ao.match(agent="sup*", outcome="ERROR"), {"write_a"}),
        (ao.match(agent="billing"), set()),
        (ao.match(outcome=ao.FAILED), {"write_a"}),
        (ao.match(ao.ToolCall, where=lambda call: call.args), {"write_a"}),
        (ao.match(ao.ToolCall) & ~ao.match("read_*"), {"write_a"}),
        (ao.match(ao.ToolCall, "read_*") | ao.ModelCall, {"read_a", "gpt"}),
        (~ao.match(ao.Action, ao.ToolCall), {"gpt", "support"}),
        (~ao.match(ao.ToolCall, "read_*"), EVERYTHING - {"read_a"}),
    ],
)
def test_selectors(selector, names):
    seen = set()
    ao.hooks.on_end(selector)(lambda op: seen.add(op.name))
    with ao.Run("support", instance=SPECIALIST):
        call_tool("read_a")
        ao.ToolCall("write_a", {"x": 1}).call(lambda call: call.fail("full"))
        ao.ModelCall("gpt").call(lambda call: None)
        WORKER.work()
        SPECIALIST.work()
    assert seen == names


def test_a_selected_instance_is_held_weakly():
    worker = Worker()
    held = weakref.ref(worker)
    ao.hooks.before(instance=worker)(lambda op: False)
    del worker
    gc.collect()
    assert held() is None
    assert call_tool() == "done"


def generator_hook(op):
    yield


async def async_predicate(op):
    return False


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda h: h.before()(lambda: None), r"must take \(operation\)"),
        (lambda h: h.around()(lambda op: None), r"must take \(operation, proceed\)"),
        (lambda h: h.before()(generator_hook), "generator"),
        (lambda h: h.before()(3), "callable"),
        (lambda h: h.on_end(outcome="failure"), "unknown outcome 'failure'"),
        (lambda h: h.before(outcome="ok"), "only to on_end"),
        (lambda h: h.after(~ao.match(outcome="ok")), "only to on_end"),
        (lambda h: h.before(on_error="swallow"), "swallow"),
        (lambda h: h.on_end(on_error="raise"), "log, ignore"),
        (lambda h: h.before(priority="high"), "number"),
        (lambda h: h.before(tool="x"), "unknown selector keyword 'tool'"),
        (lambda h: h.before(Worker), "cls="),
        (lambda h: h.before(agent=WORKER), "instance="),
        (lambda h: h.before(where=async_predicate), "plain function"),
        (lambda h: h.before(ao.Event), "never see"),
        (lambda h: h.on_event(ao.ToolCall), "never see"),
        (lambda h: h.before(ao.match("a") or ao.match("b")), "combine selectors"),
        (lambda h: h.add(WORKER), "not a Worker"),
        (lambda h: ao.hook_method("pre"), "unknown hook point"),
    ],
)
def test_mistakes_are_refused_at_registration(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(ao.Hooks())


def test_a_plug_in_object_given_at_several_levels_runs_once():
    class Tally:
        calls = 0

        @ao.hook_method("on_end", ao.ToolCall)
        def count(self, call):
            self.calls += 1

    shared, other = Tally(), Tally()
    ao.hooks.add(shared)
    with ao.Run("outer", hooks=shared), ao.Run("inner", hooks=[shared, other]):
        call_tool()
    assert (shared.calls, other.calls) == (1, 1)


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ([ao.match(ao.ToolCall, "a"), ao.match(ao.ToolCall, "b")], "ambiguous"),
        ((ao.Plan, "delete_*"), "never"),
        (ao.tool(lambda path: None), "by its name"),
    ],
)
def test_a_selector_that_would_guard_nothing_is_refused(selector, message):
    with pytest.raises(TypeError, match=message):
        ao.Hooks().before(selector)


def test_an_overriding_method_stays_a_hook_unless_it_is_marked_anew_or_set_to_none():
    heard = []

    class Base:
        @ao.hook_method("before", ao.ToolCall)
        def kept(self, call):
            heard.append("base")

        @ao.hook_method("before", ao.ToolCall)
        def moved(self, call):
            heard.append("base")

        @ao.hook_method("before", ao.ToolCall)
        def dropped(self, call):
            heard.append("base")

    class Derived(Base):
        dropped = None

        def kept(self, call):
            heard.append(("kept", call.outcome))

        @ao.hook_method("on_end", ao.ToolCall)
        def moved(self, call):
            heard.append(("moved", call.outcome))

    ao.hooks.add(Derived())
    ao.ToolCall("t").call(lambda call: None)
    assert heard == [("kept", None), ("moved", "ok")]
