import asyncio

import pytest

import agent_otel as ao


def flaky(failures):
    attempts = []

    def body(op):
        attempts.append(op)
        if isinstance(op, ao.ModelCall):
            op.usage, op.cost = ao.Usage(10, 1), 0.5
        if len(attempts) <= failures:
            raise ConnectionError
        return len(attempts)

    return body


def retry(op, proceed):
    try:
        return proceed()
    except ConnectionError:
        return proceed()


async def async_retry(op, proceed):
    try:
        return await proceed()
    except ConnectionError:
        return await proceed()


@pytest.mark.parametrize("hook", [retry, async_retry])
def test_a_retry_is_one_operation_whose_usage_adds_up(hook, ended):
    ao.hooks.around(ao.ModelCall)(hook)
    with ao.Run("agent") as run:
        assert ao.ModelCall("m").call(flaky(1)) == 2
    assert [op.outcome for op in ended] == ["ok", "ok"]
    assert (run.usage, run.cost) == (ao.Usage(20, 2), 1.0)


def test_higher_priority_is_outermost_and_none_keeps_the_result():
    log = []

    def wrapper(label):
        def hook(op, proceed):
            log.append(label)
            proceed()
            log.append(label)

        return hook

    ao.hooks.around()(wrapper("inner"))
    ao.hooks.around(priority=1)(wrapper("outer"))
    assert ao.ToolCall("t").call(lambda op: 7) == 7
    assert log == ["outer", "inner", "inner", "outer"]


@pytest.mark.parametrize("answer", ["cached", None, False])
def test_the_body_may_be_skipped(answer):
    ao.hooks.around()(lambda op, proceed: answer)
    assert ao.ToolCall("t").call(lambda op: pytest.fail("the body ran")) is answer


def test_each_attempt_gets_the_arguments_as_they_then_are():
    @ao.hooks.around()
    def sweep(call, proceed):
        results = []
        for call.args["x"] in (1, 2):
            results.append(proceed())
        return results

    assert ao.tool(lambda x: x * 10)(0) == [10, 20]


def test_a_retry_that_returns_none_does_not_keep_an_earlier_result():
    results = iter(["stale", None])
    ao.hooks.around()(lambda op, proceed: [proceed(), proceed()][1])
    assert ao.ToolCall("t").call(lambda op: next(results)) is None


async def passing_on(op, proceed):
    return await proceed()


@pytest.mark.parametrize("hook", [lambda op, proceed: proceed(), passing_on])
@pytest.mark.parametrize("error", [ValueError(), StopIteration(), KeyboardInterrupt()])
def test_the_bodys_exception_is_never_taken_for_the_hooks(hook, error, crashes):
    ran = []

    def body(op):
        ran.append(op)
        raise error

    ao.hooks.around(on_error="log")(hook)
    ao.hooks.around(on_error="log")(lambda op, proceed: proceed())
    with pytest.raises(type(error)) as raised:
        ao.ToolCall("t").call(body)
    assert (raised.value, len(ran), crashes) == (error, 1, [])


@pytest.mark.parametrize("hook", [lambda op, go: 1 / 0, lambda op, go: (go(), 1 / 0)])
def test_the_body_runs_exactly_once_around_a_tolerated_crash(hook, crashes):
    ao.hooks.around(on_error="log")(hook)
    assert ao.ToolCall("t").call(flaky(0)) == 1
    assert len(crashes) == 1


@pytest.mark.parametrize("fallback", ["offline", None])
def test_a_swallowed_failure_stands_unless_there_is_a_fallback(fallback):
    @ao.hooks.around()
    def swallow(op, proceed):
        try:
            return proceed()
        except ConnectionError:
            return fallback

    call = ao.ToolCall("t")
    if fallback:
        assert (call.call(flaky(1)), call.outcome) == ("offline", "ok")
    else:
        with pytest.raises(ConnectionError):
            call.call(flaky(1))


def test_a_wrapper_may_reject_in_either_way():
    ao.hooks.around("raised")(lambda op, proceed: ao.Reject("open circuit"))
    ao.hooks.around("recorded")(lambda op, proceed: (op.reject("no"), proceed()))
    for name in ("raised", "recorded"):
        with pytest.raises(ao.Reject):
            ao.ToolCall(name).call(lambda op: pytest.fail("the body ran"))


def test_a_sync_body_sees_no_event_loop_under_an_async_wrapper():
    ao.hooks.around()(passing_on)
    ao.hooks.around()(async_retry)
    assert ao.ToolCall("t").call(lambda op: asyncio.run(asyncio.sleep(0, "ran"))) == "ran"


async def test_a_wrapper_can_time_an_async_body_out():
    @ao.hooks.around()
    async def deadline(op, proceed):
        try:
            return await asyncio.wait_for(proceed(), 0.01)
        except TimeoutError:
            return "too slow"

    assert await ao.ToolCall("t").acall(lambda op: asyncio.Event().wait()) == "too slow"


async def test_a_sync_wrapper_on_an_async_body_is_a_crash():
    ao.hooks.around()(retry)
    with pytest.raises(ao.HookError, match="'retry' cannot wrap an async body"):
        await ao.ToolCall("t").acall(lambda op: pytest.fail("the body ran"))


def test_a_wrapper_on_a_with_block_is_a_crash():
    ao.hooks.around()(retry)
    with pytest.raises(ao.HookError, match="'retry' cannot wrap"), ao.ToolCall("t"):
        pytest.fail("the body ran")


@pytest.mark.parametrize("mode", ["log", "ignore"])
async def test_a_body_cut_short_by_a_crashing_wrapper_is_no_success(mode):
    @ao.hooks.around(ao.ToolCall, on_error=mode)
    async def time_limit(call, proceed):
        async with asyncio.timeout(0):
            return await proceed()

    call = ao.ToolCall("t")
    with pytest.raises(TimeoutError):
        await call.acall(lambda op: asyncio.Event().wait())
    assert call.outcome == "error"


async def test_usage_adds_up_over_attempts_that_overlap():
    @ao.hooks.around(ao.ModelCall)
    async def best_of_three(call, proceed):
        return (await asyncio.gather(proceed(), proceed(), proceed()))[0]

    async def body(call):
        await asyncio.sleep(0)
        call.cost = 0.5
        return {"usage": {"input_tokens": 10, "output_tokens": 1}}

    with ao.Run("r") as run:
        await ao.ModelCall("m").acall(body)
    assert (run.usage, run.cost) == (ao.Usage(30, 3), 1.5)
