import signal

import pytest

from tests.pipeline.programs import INPUT_TOKENS, RUNS, expect, finish
from tests.support.otlp_receiver import OtlpReceiver, wait_until

BLOCK_IN_A_TOOL = """
        with ao.Run("support"), ao.ToolCall("search", {}):
            block()
"""


def outcomes(receiver):
    found = {span.name: span.attributes["agent_otel.outcome"] for span in receiver.spans}
    assert len(found) == len(receiver.spans)
    return found


def both(outcome):
    return {"invoke_agent support": outcome, "execute_tool search": outcome}


def interrupt(app, number, status):
    expect(app, "blocked")
    app.send_signal(number)
    return finish(app, status)


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("sys.exit(7)", 7), ("1 / 0", 1)])
def test_exit_closes_and_delivers_what_callbacks_left_open(programs, receiver, ending, status):
    result = programs.run(
        f"""
        import atexit
        atexit.register(say, "the app's exit handler")
        ao.setup()
        run = ao.Run("support")
        run.start()
        ao.ToolCall("search", {{}}, parent=run).start()
        {ending}
        """,
        status,
    )

    assert result.stdout == "the app's exit handler\n"
    assert outcomes(receiver) == both("abandoned")
    assert receiver.total(RUNS, outcome="abandoned") == 1
    assert receiver.total("agent_otel.runs.active") == 0


def test_an_uncaught_exception_is_delivered_and_still_reported(programs, receiver):
    result = programs.run(
        """
        ao.setup()
        with ao.Run("support"), ao.ToolCall("search", {}):
            1 / 0
        """,
        status=1,
    )

    assert result.stderr.endswith("ZeroDivisionError: division by zero\n")
    assert outcomes(receiver) == both("error")
    assert receiver.total(RUNS, outcome="error") == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_signal_mid_run_delivers_it_and_still_kills_the_process(programs, protocol, number):
    with OtlpReceiver(protocol) as receiver:
        app = programs.start("\n        ao.setup()" + BLOCK_IN_A_TOOL, to=receiver)
        interrupt(app, number, status=-number)

    assert outcomes(receiver) == both("cancelled")
    assert receiver.total(RUNS, outcome="cancelled") == 1


def test_sigterm_closes_runs_on_other_threads_and_tasks(programs, receiver):
    app = programs.start("""
        import asyncio
        ao.setup()

        async def main():
            async with ao.Run("support"), ao.ToolCall("search", {}):
                await asyncio.to_thread(block)

        asyncio.run(main())
    """)
    interrupt(app, signal.SIGTERM, status=-signal.SIGTERM)

    assert outcomes(receiver) == both("cancelled")


def test_sigterm_ends_a_process_whose_main_thread_sleeps_through_it(programs, receiver):
    programs.run(
        """
        ao.setup()

        def take_the_signal():
            # As if it had come just before the main thread blocked: nothing wakes that thread.
            time.sleep(0.5)
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

        with ao.Run("support"):
            threading.Thread(target=take_the_signal, daemon=True).start()
            threading.Event().wait()
        """,
        status=-signal.SIGTERM,
    )

    assert receiver.total(RUNS, outcome="cancelled") == 1


def test_sigterm_kills_promptly_when_the_collector_is_silent(programs):
    with OtlpReceiver(mode="silent") as dead:
        app = programs.start(
            "\n        ao.setup()" + BLOCK_IN_A_TOOL, to=dead, AGENT_OTEL_EXIT_TIMEOUT=None
        )
        expect(app, "blocked")
        app.terminate()

        assert app.wait(timeout=6.5) == -signal.SIGTERM


@pytest.mark.parametrize(
    "order",
    ["handle(); ao.setup()", "ao.setup(); handle()"],
    ids=["handler first", "setup first"],
)
def test_an_app_that_drains_on_sigterm_finishes_its_run(programs, receiver, order):
    app = programs.start(f"""
        stopping = []

        def handle():
            def on_sigterm(number, frame):
                if callable(previous):
                    previous(number, frame)
                stopping.append(number)

            previous = signal.signal(signal.SIGTERM, on_sigterm)

        {order}
        with ao.Run("support"), ao.ToolCall("search", {{}}):
            say("blocked")
            while not stopping:
                time.sleep(0.01)
        sys.exit(3)
    """)
    interrupt(app, signal.SIGTERM, status=3)

    assert outcomes(receiver) == both("ok")


def test_an_asyncio_signal_handler_still_runs(programs, receiver):
    app = programs.start("""
        import asyncio

        async def main():
            stopping = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
            ao.setup()
            async with ao.Run("support"), ao.ToolCall("search", {}):
                say("blocked")
                await stopping.wait()

        asyncio.run(main())
    """)
    interrupt(app, signal.SIGTERM, status=0)

    assert outcomes(receiver) == both("ok")


def test_finished_runs_are_delivered_before_a_handler_that_exits_at_once(programs, receiver):
    app = programs.start(
        """
        signal.signal(signal.SIGTERM, lambda *_: os._exit(5))
        ao.setup()
        work()
        block()
        """,
        OTEL_BSP_SCHEDULE_DELAY=600_000,
    )
    interrupt(app, signal.SIGTERM, status=5)

    assert len(receiver.spans) == 3
    assert receiver.total(RUNS) == 1


def test_a_run_that_ends_after_sigterm_is_sent_without_waiting_for_exit(programs, receiver):
    app = programs.start(
        """
        signal.signal(signal.SIGTERM, lambda *_: None)
        ao.setup()
        with ao.Run("support"):
            signal.raise_signal(signal.SIGTERM)
        block()
        """,
        OTEL_BSP_SCHEDULE_DELAY=600_000,
        OTEL_METRIC_EXPORT_INTERVAL=600_000,
    )
    expect(app, "blocked")

    wait_until(lambda: len(receiver.spans) == receiver.total(RUNS) == 1)


def test_a_library_that_stands_in_for_the_default_handler_still_ends_the_process(
    programs, receiver
):
    app = programs.start(
        """
        ao.setup()

        def on_sigterm(number, frame):
            if previous in (signal.SIG_DFL, signal.SIG_IGN, None):
                raise SystemExit(9)
            previous(number, frame)

        previous = signal.signal(signal.SIGTERM, on_sigterm)
    """
        + BLOCK_IN_A_TOOL
    )
    interrupt(app, signal.SIGTERM, status=9)

    assert len(receiver.spans) == 2


def test_an_ignored_sigterm_stays_ignored(programs, receiver):
    programs.run("""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        ao.setup()
        with ao.Run("support"), ao.ToolCall("search", {}):
            signal.raise_signal(signal.SIGTERM)
    """)

    assert outcomes(receiver) == both("ok")


def test_sigterm_during_exit_lets_delivery_finish(programs, receiver):
    programs.run(
        """
        ao.setup()
        main = threading.get_ident()
        ao.hooks.on_end(ao.Run)(lambda run: signal.pthread_kill(main, signal.SIGTERM))
        ao.Run("support").start()
        """,
        status=-signal.SIGTERM,
    )

    assert receiver.total(RUNS, outcome="abandoned") == len(receiver.spans) == 1


def test_setup_works_off_the_main_thread(programs, receiver):
    result = programs.run("""
        thread = threading.Thread(target=lambda: (ao.setup(), work()))
        thread.start()
        thread.join()
    """)

    assert result.stderr == ""
    assert len(receiver.spans) == 3


def test_a_blocked_run_is_visible_after_the_process_is_killed(programs, receiver):
    app = programs.start("""
        telemetry = ao.setup()
        with ao.Run("support"):
            with ao.ModelCall("gpt-4o", provider="openai") as call:
                call.usage = ao.Usage(input_tokens=100, output_tokens=10)
            with ao.ToolCall("search", {}):
                assert telemetry.flush(60)
                block()
    """)
    interrupt(app, signal.SIGKILL, status=-signal.SIGKILL)

    (chat,) = receiver.spans
    (started,) = receiver.logs
    assert chat.attributes["gen_ai.agent.name"] == "support"
    assert started.trace_id == chat.trace_id
    assert started.attributes["gen_ai.agent.name"] == "support"
    assert receiver.total("agent_otel.runs.active") == 1
    assert receiver.total(INPUT_TOKENS) == 100
