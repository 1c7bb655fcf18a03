"""Servers that drain on SIGTERM, put the default handler back, and then signal themselves."""

import signal

import pytest

from tests.pipeline.programs import RUNS, expect, finish
from tests.pipeline.test_workers import NO_TIMERS, get
from tests.support.otlp_receiver import free_port

APP = """
    import asyncio

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            await receive()
            ao.setup()
            await send({"type": "lifespan.startup.complete"})
            await receive()
            work("farewell")
            ao.Run("left open").start()
            await send({"type": "lifespan.shutdown.complete"})
            return
        work()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"ok"})
"""


def test_setup_in_a_lifespan_delivers_what_ends_while_uvicorn_drains(programs, receiver):
    programs.write(APP)
    port = free_port()
    server = programs.launch("-m", "uvicorn", "app:app", "--port", port, **NO_TIMERS)
    get(port)

    server.terminate()

    assert "Traceback" not in finish(server, -signal.SIGTERM).stderr
    assert receiver.span("invoke_agent farewell")
    assert receiver.span("invoke_agent left open").attributes["agent_otel.outcome"] == "cancelled"
    assert receiver.total(RUNS) == 3


@pytest.mark.parametrize("again", ["signal.raise_signal(15)", "os.kill(os.getpid(), 15)"])
def test_a_handler_that_cleans_up_and_then_lets_the_signal_kill(programs, receiver, again):
    app = programs.start(f"""
        def clean_up(number, frame):
            work("farewell")
            signal.signal(number, signal.SIG_DFL)
            {again}

        signal.signal(signal.SIGTERM, clean_up)
        ao.setup()
        ao.Run("left open").start()
        block()
    """)
    expect(app, "blocked")

    app.terminate()

    finish(app, -signal.SIGTERM)
    assert receiver.total(RUNS) == 2
    assert len(receiver.spans) == 4
