import pytest

from tests.pipeline.programs import DROPPED, RUN_DURATION
from tests.support.otlp_receiver import OtlpReceiver

pytestmark = pytest.mark.preloaded


def test_large_spans_all_arrive_at_a_receiver_with_a_4_mib_limit(programs, protocol):
    with OtlpReceiver(protocol) as receiver:
        programs.run(
            """
            ao.setup(capture_content=True)
            for number in range(512):
                text = ("a" if number % 2 else "語") * 50_000
                with ao.ToolCall("read", {"text": text}) as call:
                    call.output = text
            """,
            to=receiver,
        )

    assert receiver.turned_down == []
    assert len(receiver.spans) == 512
    assert len(receiver.raw) > 512 * 100_000


def test_many_series_all_arrive_at_a_receiver_with_a_4_mib_limit(programs, receiver):
    programs.run("""
        ao.setup(label_cap=1000)
        for number in range(1000):
            work(f"{number:語>200}")
    """)

    assert receiver.turned_down == []
    assert receiver.total(RUN_DURATION) == 1000
    assert sum(len(r.body) for r in receiver.requests if r.signal == "metrics") > 4 * 1024 * 1024


@pytest.mark.parametrize(
    "span",
    [
        "tracer.start_span('\\ud83e')",
        "tracer.start_span('own', attributes={'image': 'x' * 10_000_000, 'big': 2**70})",
        "tracer.start_span('own'); span.set_status(trace.StatusCode.ERROR, '\\ud83e')",
    ],
    ids=["surrogate name", "huge values", "surrogate status"],
)
def test_one_of_the_apps_own_spans_cannot_spoil_the_batch(programs, receiver, span):
    result = programs.run(f"""
        from opentelemetry import trace
        ao.setup()
        tracer = trace.get_tracer("shop")
        work()
        span = {span}
        span.end()
        work()
    """)

    assert result.stderr == ""
    assert len(receiver.spans) == 7
    assert receiver.total(DROPPED) == 0
