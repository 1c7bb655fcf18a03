"""What waits for export is bounded in bytes."""

import pytest

from tests.pipeline.programs import DROPPED, expect, finish
from tests.pipeline.test_workers import NO_TIMERS
from tests.support.otlp_receiver import OtlpReceiver, wait_until

pytestmark = pytest.mark.preloaded

# Each makes one item that holds 50 KB or more, and no text that another holds.
LARGE = {
    "text": "ao.ToolCall('read', {'text': f'{n:50000}'}).start().end()",
    "structure": "ao.ToolCall('read', {'rows': [{'n': n} for _ in range(400)]}).start().end()",
    "another library's": "tracer.start_span('own', attributes={'text': f'{n:50000}'}).end()",
    "log record": "ao.ToolCall('read').start().end(error=ValueError(f'{n:50000}'))",
}


@pytest.mark.parametrize("kind", LARGE)
def test_memory_stays_near_the_bound_while_the_back_end_is_silent(programs, kind):
    with OtlpReceiver(mode="silent") as dead:
        result = programs.run(
            f"""
            import gc, tracemalloc
            from opentelemetry import trace
            telemetry = ao.setup(capture_content=True)
            tracer = trace.get_tracer("shop")
            work()
            telemetry.flush(1)  # From here on, the exporters are stuck.
            tracemalloc.start()
            for n in range(200):
                {LARGE[kind]}
            gc.collect()
            say(tracemalloc.get_traced_memory()[0])
            os._exit(0)
            """,
            to=dead,
            AGENT_OTEL_QUEUE_BYTES=1_000_000,
            OTEL_EXPORTER_OTLP_TIMEOUT=600,
        )

    assert 500_000 < int(result.stdout) < 4_000_000


def test_overflow_is_counted_and_warned_of_and_the_room_comes_back(programs, receiver):
    result = programs.run(
        f"""
        telemetry = ao.setup(capture_content=True)
        sys.setswitchinterval(100)  # The exporter gets no turn until we wait for it.
        for n in range(100):
            {LARGE["text"]}
        assert not telemetry.flush(100)
        for n in range(10):
            {LARGE["text"]}
            assert telemetry.flush(100)
        """,
        AGENT_OTEL_QUEUE_BYTES=1,
        **NO_TIMERS,
    )

    dropped = receiver.total(DROPPED, signal="traces")
    assert dropped > 0
    assert len(receiver.spans) == 110 - dropped >= 11
    assert result.stderr.count("the queue for traces overflowed its 1 bytes") == 1


def test_large_spans_are_sent_without_waiting_for_the_timer(programs, receiver):
    process = programs.start(
        f"""
        ao.setup(capture_content=True)
        for n in range(100):
            {LARGE["text"]}
        say("made")
        input()
        """,
        **NO_TIMERS,
    )
    expect(process, "made")

    wait_until(lambda: receiver.spans)
    finish(process, stdin="\n")
    assert len(receiver.spans) == 100
