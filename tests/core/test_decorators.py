import asyncio
import functools
import gc
import inspect

import pytest

import agent_otel as ao


def plain(a, b=2):
    """Docs."""


async def coroutine(a, b=2):
    pass


def generator(a, b=2):
    yield


async def async_generator(a, b=2):
    yield


@pytest.mark.parametrize("decorate", [ao.agent, ao.tool("name"), ao.hookable(name="name")])
@pytest.mark.parametrize("fn", [plain, coroutine, generator, async_generator])
def test_a_function_keeps_its_nature_and_signature(decorate, fn):
    def nature(f):
        tests = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
        return [test(f) for test in tests], inspect.signature(f), f.__name__, f.__doc__

    assert nature(decorate(fn)) == nature(fn)


def test_hooks_see_and_rewrite_every_kind_of_parameter_by_name():
    seen = []

    @ao.hooks.before()
    def rewrite(call):
        seen.append(dict(call.args))
        call.args.update(a=10, b=20, rest=(30,), key=40, extra=50)

    @ao.tool
    def everything(a, /, b=2, *rest, key=4, **more):
        return a, b, rest, key, more

    assert everything(1, extra=5) == (10, 20, (30,), 40, {"extra": 50})
    assert seen == [{"a": 1, "b": 2, "key": 4, "extra": 5}]


def test_a_wrong_call_fails_with_the_functions_own_error(ended):
    with pytest.raises(TypeError, match=r"plain.. missing 1 required"):
        ao.tool(plain)()
    assert ended[0].outcome == "error"


def test_iterators_arrive_unread_and_streams_come_back_as_they_are(tmp_path):
    ao.hooks.before()(lambda op: None)
    numbers, settings = iter([1, 2]), {"a": 1}
    got = ao.tool(lambda items, options: (list(items), options))(numbers, settings)
    assert (got[0], got[1] is settings) == ([1, 2], True)
    with (tmp_path / "f").open("w") as stream:
        assert ao.tool(lambda: stream)() is stream


def test_an_agent_takes_its_input_and_session_from_its_arguments(ended):
    ao.hooks.before(ao.Run)(lambda run: setattr(run, "input", run.input.upper()))

    class Support:
        @ao.agent(name="support")
        def answer(self, question, session_id=None):
            return question

    support = Support()
    assert support.answer("hi", session_id="s") == "HI"
    assert (ended[0].name, ended[0].session_id, ended[0].instance) == ("support", "s", support)


def test_a_hookable_method_is_named_for_its_runtime_class_and_shows_its_marks(ended):
    def audited(fn):
        fn.audited = True
        return fn

    class Base:
        @audited
        @ao.hookable
        def outside(self, x):
            pass

        @ao.hookable
        @classmethod
        @audited
        def inside(cls):
            pass

    class Derived(Base):
        pass

    Derived().outside(1)
    Derived.inside()
    assert [(op.name, op.args, op.function.audited) for op in ended] == [
        ("Derived.outside", {"x": 1}, True),
        ("Derived.inside", {}, True),
    ]


def test_a_generator_keeps_send_throw_and_return(ended):
    @ao.tool
    def echo():
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"
        return 7

    items = echo()
    assert [next(items), items.send("sent"), items.throw(KeyError())] == ["first", "sent", "caught"]
    with pytest.raises(StopIteration) as done:
        next(items)
    assert (done.value.value, ended[0].output, ended[0].outcome) == (7, 7, "ok")


async def test_an_async_generator_keeps_send_and_throw(ended):
    @ao.tool
    async def echo():
        try:
            yield (yield "a")
        except KeyError:
            yield "c"

    items = echo()
    got = [await anext(items), await items.asend("b"), await items.athrow(KeyError())]
    assert (got, await anext(items, None), ended[0].text) == (["a", "b", "c"], None, "abc")


def test_a_generators_operations_are_current_only_while_it_runs():
    @ao.agent
    def talk():
        with ao.Step():
            yield ao.current()
            yield ao.current()

    items = talk()
    step = next(items)
    assert (type(step), ao.current()) == (ao.Step, None)
    with ao.Run("consumer") as consumer:
        assert list(items) == [step]
        assert ao.current() is consumer


@pytest.mark.parametrize("leave", ["close elsewhere", "drop"])
async def test_an_async_stream_left_early_ends_once_as_cancelled(leave, ended):
    @ao.agent
    async def talk():
        async with ao.Step():
            try:
                for number in range(3):
                    yield number
            finally:
                await asyncio.sleep(0)

    items = talk()
    await anext(items)
    assert ao.current() is None
    if leave == "drop":
        del items
        gc.collect()
        for _ in range(10):
            await asyncio.sleep(0)
    else:
        await asyncio.ensure_future(items.aclose())
    assert [(op.name, op.outcome) for op in ended] == [("step", "cancelled"), ("talk", "cancelled")]


def test_a_stream_still_open_when_the_loop_closes_is_closed_cleanly(ended, caplog):
    @ao.agent
    async def talk():
        try:
            yield
        finally:
            await asyncio.sleep(0)

    async def first(items):
        await anext(items)

    items = talk()
    asyncio.run(first(items))
    assert ([op.outcome for op in ended], caplog.records) == (["cancelled"], [])


def test_a_run_that_returns_a_stream_lasts_until_its_last_item(ended):
    @ao.agent
    def answer():
        return (ao.ToolCall(word).call(lambda op: op.name) for word in "ab")

    stream = answer()
    assert ended == []
    assert list(stream) == ["a", "b"]
    assert [op.run for op in ended] == [ended[-1]] * 3
    answer()
    gc.collect()
    assert ended[-1].outcome == "cancelled"


async def test_a_coroutine_behind_a_sync_wrapper_is_timed_to_its_end(ended):
    async def work():
        return ao.current().name

    pending = ao.tool(functools.wraps(work)(lambda: work()))()
    assert ended == []
    assert (await pending, ended[0].output) == ("work", "work")


async def test_around_can_replace_a_stream():
    ao.hooks.around("generator")(lambda op, proceed: ["cached"])

    @ao.hooks.around("async_generator")
    async def cached(op, proceed):
        return ["cached"]

    assert list(ao.tool(generator)(1)) == ["cached"]
    assert [item async for item in ao.tool(async_generator)(1)] == ["cached"]


def test_rewriting_a_delivered_stream_is_a_crash():
    ao.hooks.after()(lambda op: setattr(op, "output", "scrubbed"))
    with pytest.raises(ao.HookError, match="already been delivered"):
        list(ao.tool(generator)(1))


def test_a_returned_generator_that_is_closed_unread_ends_at_once(ended):
    stream = ao.agent(lambda: (item for item in "abc"))()
    stream.close()
    assert [op.outcome for op in ended] == ["cancelled"]


def test_a_returned_generator_that_has_started_can_be_sent_to():
    def doubler():
        yield 2 * (yield)

    @ao.hookable
    def primed():
        started = doubler()
        next(started)
        return started

    assert primed().send(4) == 8


@pytest.mark.parametrize("kind", [ao.ToolCall, ao.ModelCall])
def test_a_lazy_proxy_is_returned_unevaluated(kind):
    class Proxy:
        @property
        def __class__(self):
            raise RuntimeError("nothing to stand for yet")

    proxy = Proxy()
    assert kind("t").call(lambda op: proxy) is proxy


def test_agents_nest_250_deep(ended):
    @ao.agent(hooks=ao.policies.budget(steps=1))
    def deep(levels):
        return deep(levels - 1) + 1 if levels > 1 else 1

    @ao.agent
    async def deep_async(levels):
        return await deep_async(levels - 1) + 1 if levels > 1 else 1

    @ao.agent
    def deep_stream(levels):
        yield from deep_stream(levels - 1) if levels > 1 else ["item"]

    assert (deep(250), asyncio.run(deep_async(250)), list(deep_stream(250))) == (250, 250, ["item"])
    assert [op.outcome for op in ended] == ["ok"] * 750
