"""The span of a stall arrives by itself, while the process is stuck."""

import pytest

from tests.pipeline.programs import PRELUDE
from tests.support.otlp_receiver import wait_until

STUCK = """
@ao.tool
def lookup(key):
    wait_for_database()

def wait_for_database(password="CANARY"):
    time.sleep(600)

def serve():
    with ao.Run("support"):
        lookup("CANARY")
"""
OWN_PROVIDER = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
"""
GEVENT = "from gevent import monkey; monkey.patch_all(); import gevent\n"


@pytest.mark.parametrize(
    ("before", "serving"),
    [("", "serve()"), (OWN_PROVIDER, "serve()"), (GEVENT, "gevent.spawn(serve).join()")],
    ids=["our pipeline", "the app's provider", "gevent"],
)
def test_it_does_not_wait_for_the_next_batch(before, serving, programs, receiver):
    path = programs.write(f"{STUCK}\nao.setup()\n{serving}", prelude=before + PRELUDE)
    programs.launch(path, AGENT_OTEL_STALL_SECONDS=0.2, OTEL_BSP_SCHEDULE_DELAY=600_000)

    def stalls():
        return [span for span in receiver.spans if "gen_ai.tool.name" in span.attributes]

    wait_until(stalls)
    [span] = stalls()
    assert (span.name, span.attributes["code.function.name"]) == (
        "agent_otel.stalled",
        "wait_for_database",
    )
    assert b"CANARY" not in receiver.raw
