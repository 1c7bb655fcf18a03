import time

import pytest

from tests.pipeline.programs import DROPPED, RUNS, expect, finish
from tests.support.otlp_receiver import OtlpReceiver

pytestmark = pytest.mark.preloaded

# We allow 2 s. With the SDK's own shutdown, the same exits take 13 to 15 s.
EXIT_SECONDS_ON_A_BUSY_MACHINE = 6.5


def seconds_to_exit(app, status=0):
    """From the moment the app last spoke. The monotonic clock is the same in every process."""
    done = float(expect(app, "done"))
    result = finish(app, status)
    return time.monotonic() - done, result


@pytest.mark.parametrize("mode", ["refuse", "silent"])
def test_a_dead_collector_neither_stalls_exit_nor_floods_the_log(programs, protocol, mode):
    with OtlpReceiver(protocol, mode=mode) as dead:
        app = programs.start(
            """
            ao.setup()
            for _ in range(700):
                work()
            say("done", time.monotonic())
            """,
            to=dead,
            AGENT_OTEL_EXIT_TIMEOUT=None,
        )
        seconds, result = seconds_to_exit(app)

    assert seconds < EXIT_SECONDS_ON_A_BUSY_MACHINE
    *holding, warning = result.stderr.splitlines()
    assert len(holding) <= 1
    assert "dropping telemetry" in warning
    assert dead.endpoint in warning


@pytest.mark.new_interpreter
def test_the_warning_names_the_cause_in_a_few_words(programs, protocol):
    with OtlpReceiver(protocol, mode="refuse") as dead:
        result = programs.run("ao.setup(); work()", to=dead, AGENT_OTEL_EXIT_TIMEOUT=3)

    assert "(Connection refused)" in result.stderr


def test_a_hook_that_hangs_cannot_stall_exit_or_hold_back_finished_runs(programs, receiver):
    app = programs.start(
        """
        import asyncio
        ao.setup()
        ao.hooks.on_end(ao.Run, "stuck")(lambda run: time.sleep(600))

        @ao.hooks.on_end(ao.Run, "support")
        async def slow_webhook(run):
            await asyncio.sleep(600)

        work()
        ao.Run("stuck").start()
        say("done", time.monotonic())
        """,
        AGENT_OTEL_EXIT_TIMEOUT=10,
    )

    assert seconds_to_exit(app)[0] < 60
    assert receiver.span("invoke_agent support")
    assert receiver.total(RUNS, outcome="ok") == 1


@pytest.mark.new_interpreter
def test_the_agents_thread_never_touches_the_network(programs, receiver):
    programs.run("""
        telemetry = ao.setup()
        threads = set()
        sys.addaudithook(
            lambda event, _: event.startswith(("socket.", "http.client."))
            and threads.add(threading.current_thread())
        )
        for _ in range(200):
            work()
        assert telemetry.flush(60)
        assert threads and threading.main_thread() not in threads
    """)


@pytest.mark.parametrize("mode", ["refuse", "silent"])
def test_flush_keeps_its_deadline_and_reports_failure(programs, protocol, mode):
    with OtlpReceiver(protocol, mode=mode) as dead:
        programs.run(
            """
            telemetry = ao.setup()
            work()
            started = time.monotonic()
            assert telemetry.flush(0.5) is False
            assert telemetry.shutdown(0.5) is False
            assert time.monotonic() - started < 5
            """,
            to=dead,
        )


def test_flush_keeps_its_deadline_when_the_apps_own_provider_hangs(programs):
    programs.run(
        """
        from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

        class Stuck(SpanProcessor):
            def force_flush(self, timeout_millis=0):
                time.sleep(600)

        tracers = TracerProvider()
        tracers.add_span_processor(Stuck())
        telemetry = ao.setup(tracer_provider=tracers)
        work()
        assert telemetry.flush(0.5) is False
    """,
        AGENT_OTEL_EXIT_TIMEOUT=0.5,
    )


def test_flush_waits_for_async_hooks(programs):
    programs.run("""
        import asyncio
        telemetry = ao.setup()
        release, told = threading.Event(), []

        @ao.hooks.on_end(ao.Run)
        async def tell(run):
            while not release.is_set():
                await asyncio.sleep(0.01)
            told.append(run.name)

        work()
        assert telemetry.flush(0.2) is False
        release.set()
        assert telemetry.flush(60) is True
        assert told == ["support"]
    """)


def test_what_is_refused_is_counted_and_delivery_resumes(programs, protocol):
    with OtlpReceiver(protocol, status=401) as receiver:
        app = programs.start(
            """
            telemetry = ao.setup()
            for _ in range(2):
                work()
                say("flushed", telemetry.flush(60))
                input()
            """,
            to=receiver,
            OTEL_METRIC_EXPORT_INTERVAL=600_000,
        )
        assert expect(app, "flushed") == "False"
        receiver.status = 200
        print(file=app.stdin, flush=True)
        assert expect(app, "flushed") == "True"
        (warning,) = finish(app, stdin="\n").stderr.splitlines()

    assert "401" in warning
    assert len(receiver.spans) == receiver.total(DROPPED, signal="traces") == 3
    assert len(receiver.logs) == receiver.total(DROPPED, signal="logs") > 0
    assert receiver.total(DROPPED, signal="metrics") == 1
    assert receiver.total(RUNS) == 2


def test_flush_owns_up_to_spans_dropped_before_it_was_called(programs, receiver):
    receiver.status = 400
    programs.run(
        """
        from prometheus_client import REGISTRY, generate_latest
        telemetry = ao.setup(registry=REGISTRY)
        work()
        while b'signal="traces"' not in generate_latest():
            time.sleep(0.05)
        assert telemetry.flush(60) is False
        """,
        OTEL_LOGS_EXPORTER="none",
    )


def test_past_the_queues_size_every_span_is_delivered_or_counted(programs, receiver):
    result = programs.run(
        """
        ao.setup()
        for _ in range(1000):
            work()
        """,
        OTEL_BSP_MAX_QUEUE_SIZE=5,
    )

    dropped = receiver.total(DROPPED, signal="traces")
    assert dropped > 0
    assert len(receiver.spans) + dropped == 3000
    assert receiver.total(RUNS) == 1000
    (warning,) = result.stderr.splitlines()
    assert "overflowed" in warning


def test_a_silent_collector_leaves_a_bounded_number_of_spans_in_memory(programs):
    with OtlpReceiver(mode="silent") as dead:
        programs.run(
            """
            import gc
            from opentelemetry.sdk.trace import ReadableSpan
            ao.setup()
            for _ in range(1000):
                work()
            gc.collect()
            held = sum(isinstance(thing, ReadableSpan) for thing in gc.get_objects())
            assert 0 < held <= 1000 + 513, held  # the queue, and a batch on its way
            """,
            OTEL_BSP_MAX_QUEUE_SIZE=1000,
            to=dead,
            AGENT_OTEL_EXIT_TIMEOUT=0,
        )


def test_the_warning_does_not_show_the_endpoints_password(programs, receiver):
    receiver.status = 401
    endpoint = receiver.endpoint.replace("//", "//me:CANARY@") + "?key=CANARY"

    result = programs.run("ao.setup(); work()", OTEL_EXPORTER_OTLP_ENDPOINT=endpoint)

    assert f"127.0.0.1:{receiver.port}" in result.stderr
    assert "CANARY" not in result.stderr


def test_the_apps_own_exporters_still_log(programs, receiver):
    receiver.status = 401
    result = programs.run("""
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        telemetry = ao.setup()
        work()
        telemetry.flush(60)
        OTLPSpanExporter().export([])
    """)

    _, theirs = result.stderr.splitlines()
    assert theirs.startswith("Failed to export")
