"""Async hooks in a program whose event loop is Trio's."""

from tests.pipeline.programs import RUNS


def test_sync_callers_and_async_watchers(programs, receiver):
    result = programs.run("""
        import asyncio, trio
        telemetry = ao.setup()
        seen = []

        @ao.hooks.on_end(ao.ToolCall)
        async def watch_in_the_background(call):
            await asyncio.sleep(0.01)
            seen.append(call.outcome)

        @ao.hooks.before(ao.ToolCall, "delete")
        async def guard(call):
            await asyncio.sleep(0)
            return False

        @ao.hooks.on_end(ao.Run)
        async def watch_in_the_task(run):
            await trio.sleep(0)
            seen.append(run.name)

        @ao.agent
        async def support():
            ao.ToolCall("search").call(lambda call: "found")
            try:
                await trio.to_thread.run_sync(ao.ToolCall("delete").call, say)
            except ao.Reject as refusal:
                assert str(refusal) == "refused by guard"

        async def main():
            async with trio.open_nursery() as nursery:
                for _ in range(10):
                    nursery.start_soon(support)

        trio.run(main)
        assert telemetry.flush(100)
        assert sorted(seen) == ["ok"] * 10 + ["rejected"] * 10 + ["support"] * 10
    """)

    assert (result.stdout, result.stderr) == ("", "")
    assert receiver.total(RUNS, outcome="ok") == 10


def test_a_cancelled_run_reaches_every_watcher(programs, receiver):
    result = programs.run("""
        import trio
        ao.setup()

        @ao.hooks.on_end(ao.Run)
        async def first(run):
            await trio.sleep(0)

        @ao.hooks.on_end(ao.Run, priority=-1)
        async def second(run):
            say(run.outcome)

        async def main():
            with trio.CancelScope() as scope:
                async with ao.Run("support"):
                    scope.cancel()
                    await trio.sleep_forever()
            assert scope.cancelled_caught

        trio.run(main)
    """)

    assert (result.stdout, result.stderr) == ("cancelled\n", "")
    assert receiver.total(RUNS, outcome="cancelled") == 1


def test_an_async_guard_that_uses_trio_refuses_a_sync_call_and_spares_the_task(programs):
    result = programs.run("""
        import trio

        @ao.hooks.before(ao.ToolCall)
        async def guard(call):
            await trio.sleep(0.01)

        async def main():
            try:
                ao.ToolCall("delete").call(say)
            except RuntimeError:
                say("refused")
            await trio.sleep(0.05)
            say("alive")

        trio.run(main)
    """)

    assert result.stdout == "refused\nalive\n"
