"""What an agent handles stays off the spans around it: the app's, and a web framework's."""

import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.preloaded

OFF, REDACTED, ON = "", "capture_content=True, redact=['CANARY']", "capture_content=True"
ROOT = Path(__file__).parents[2]
# The FastAPI releases that allow an old OpenTelemetry make no spans, which leaves Starlette's.
SERVER_SCOPE = "fastapi" if find_spec("fastapi.telemetry") else "starlette"

APP = """
from opentelemetry import trace
tracer = trace.get_tracer("shop")
SECRET = "CAN" + "ARY"  # A stack trace quotes source lines.

@ao.tool
def find(order):
    raise ValueError(order)

@ao.agent
def support(prompt):
    return find(prompt)

def failure(prompt=SECRET):
    try:
        support(prompt)
    except ValueError as error:
        return error

def throw(error):
    raise error
"""
OWN_PROVIDER = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
"""


def program(options, body, before=""):
    return f"{before}\nao.setup({options})\n{APP}\n{textwrap.dedent(body)}"


@pytest.mark.parametrize("options", [OFF, REDACTED, ON])
def test_an_agents_exception_obeys_the_rules_on_any_span(programs, receiver, options):
    body = """
        def wrapped(span):
            raise RuntimeError("failed on " + SECRET) from failure()

        def disguised(span):
            try:
                support("a long prompt about " + SECRET)
            except ValueError as error:
                raise RuntimeError(str(error)[-6:]) from None

        def only_described(span):
            span.set_status(trace.StatusCode.ERROR, repr(failure("line\\n" + SECRET)))

        def noted(span):
            span.add_event("gave up", {"why": str(failure())})

        def inside_a_tool(span):
            with ao.ToolCall("find"), tracer.start_as_current_span("inside"):
                raise KeyError(SECRET)

        earlier = failure(SECRET + "!")
        for case in (
            lambda span: support(SECRET),
            lambda span: throw(ExceptionGroup("several", [failure()])),
            lambda span: span.record_exception(earlier),
            wrapped, disguised, only_described, noted, inside_a_tool,
        ):
            try:
                with tracer.start_as_current_span("request") as span:
                    case(span)
            except Exception:
                pass
    """
    programs.run(program(options, body))

    spans = [*receiver.spans_named("request"), receiver.span("inside")]
    assert ["CANARY" in str(span.proto) for span in spans] == [options == ON] * 9
    assert ["[redacted]" in str(span.proto) for span in spans] == [options == REDACTED] * 9
    assert (b"CANARY" in receiver.raw) is (options == ON)
    assert (spans[0].status, spans[0].events[0].attributes["exception.type"]) == (
        "ERROR",
        "ValueError",
    )


def test_error_text_that_quotes_any_part_of_a_runs_content_is_withheld(programs, receiver):
    body = """
        import json
        LONG = "Here is the number that you asked for, in the form that you wanted: " + SECRET

        def answered(prompt="question", answer=None):
            return ao.Run("support", prompt).call(lambda run: answer or "nothing")

        def messages():
            answered(prompt := [{"role": "user", "content": "my card is " + SECRET}])
            raise LookupError(f"no answer for {prompt}")

        def tools_result():
            with ao.Run("support"):
                result = ao.ToolCall("find").call(lambda call: {"rows": [SECRET + "-7"]})
            raise LookupError("bad row " + result["rows"][0])

        def as_json():
            error = json.dumps({"error": str(failure("\\u00e9" + SECRET))})
            trace.get_current_span().set_status(trace.StatusCode.ERROR, error)

        for case in (
            lambda: throw(ValueError(f"unexpected {answered(answer={'card': SECRET})}")),
            lambda: int(answered(answer=SECRET + " it is\\n").strip()),
            lambda: float(answered(answer=LONG).split(": ")[1]),
            messages, tools_result, as_json,
        ):
            try:
                with tracer.start_as_current_span("request"):
                    case()
            except Exception:
                pass
    """
    programs.run(program(OFF, body))

    assert [span.status for span in receiver.spans_named("request")] == ["ERROR"] * 6
    assert b"CANARY" not in receiver.raw


def test_an_agents_short_message_hides_no_other_error(programs, receiver):
    body = """
        import contextlib, sqlite3
        with contextlib.suppress(sqlite3.Error), tracer.start_as_current_span("request"):
            failure(1)
            sqlite3.connect(":memory:").execute("SELECT * FROM orders_1")
    """
    programs.run(program(OFF, body))
    assert receiver.span("request").status_message == "OperationalError: no such table: orders_1"


def test_a_chain_of_the_apps_spans_does_not_pile_up(programs):
    body = """
        import gc
        from agent_otel.telemetry.foreign.tracking import ForeignSpan
        span = tracer.start_span("poll")
        for _ in range(200):
            earlier, span = span, tracer.start_span("poll", trace.set_span_in_context(span))
            earlier.end()
        gc.collect()
        say(sum(type(each) is ForeignSpan for each in gc.get_objects()))
    """
    assert int(programs.run(program(OFF, body), OTEL_TRACES_EXPORTER="none").stdout) < 5


def test_a_database_error_beside_a_failed_agent_keeps_its_text(programs, receiver):
    body = """
        import contextlib, sqlite3
        with contextlib.suppress(sqlite3.Error), tracer.start_as_current_span("request") as span:
            span.record_exception(failure())
            with tracer.start_as_current_span("SELECT", attributes={"db.query.text": "SELECT 1"}):
                sqlite3.connect(":memory:").execute("SELECT * FROM orders")
    """
    programs.run(program(OFF, body))

    for span in (receiver.span("request"), receiver.span("SELECT")):
        assert span.status_message == "OperationalError: no such table: orders"
        assert span.events[-1].attributes["exception.message"] == "no such table: orders"
    assert receiver.span("SELECT").attributes == {"db.query.text": "SELECT 1"}
    assert b"CANARY" not in receiver.raw


@pytest.mark.parametrize("options", [OFF, REDACTED])
def test_what_a_request_carries_obeys_the_rules(programs, receiver, options):
    body = """
        tracer.start_span("GET", kind=trace.SpanKind.SERVER, attributes={
            "url.path": "/orders/7",
            "http.route": "/orders/{id}",
            "url.query": "q=CANARY&CANARY",
            "url.full": "https://shop.example/orders/7?q=CANARY#CANARY",
            "http.target": "/orders/7?q=%43ANARY",
            "http.request.body": "CANARY",
            "http.response.body.size": 6,
            "http.request.header.referer": ["https://shop.example/?q=CANARY"],
            "fastapi.arguments.errors": '[{"input": "CANARY"}]',
        }).end()
        with ao.ToolCall("find"):
            tracer.start_span("fetch", attributes={
                "url.full": "https://weather.example/CANARY",
                "db.query.text": "SELECT 'CANARY'",
            }).end()
    """
    programs.run(program(options, body))

    assert b"ANARY" not in receiver.raw
    kept = receiver.span("GET").attributes
    assert (kept["url.path"], kept["http.response.body.size"]) == ("/orders/7", 6)
    assert kept["url.full"].startswith("https://shop.example/orders/7?q=")
    assert receiver.span("fetch").attributes["url.full"].startswith("https://weather.example/")


@pytest.mark.parametrize("options", [OFF, REDACTED, ON])
def test_a_canary_through_fastapi_and_an_own_loop(programs, receiver, options):
    body = """
        import asyncio
        from tests.support.web_app import post, serving

        @ao.agent
        async def answer(prompt):
            with ao.ModelCall("gpt-4o", messages=prompt) as call:
                call.output = ao.tool(lambda key: key, name="echo")(prompt)
            return find(prompt) if "fail" in prompt else prompt

        async def main():
            app = serving(answer)
            assert (await post(app, SECRET, q=SECRET))[0] == 200
            assert (await post(app, SECRET, q="fail " + SECRET))[0] == 500
            assert (await post(app, "weather", q=SECRET, page=SECRET))[0] == 422

        asyncio.run(main())
    """
    programs.run(program(options, body), PYTHONPATH=ROOT)

    requests = [s for s in receiver.spans if s.scope == SERVER_SCOPE and s.kind == "SERVER"]
    assert ["CANARY" in span.attributes["url.query"] for span in requests] == [options == ON] * 3
    assert {request.signal for request in receiver.requests} == {"traces", "metrics", "logs"}
    assert (b"CANARY" in receiver.raw) is (options == ON)


@pytest.mark.parametrize(
    ("options", "exported"),
    [
        (OFF, "my CANARY"),
        ("redact=['CANARY']", "my [redacted]"),
        (REDACTED, "my [redacted]"),
        ("capture_content=False", None),
    ],
)
def test_in_the_apps_provider_we_apply_what_we_were_told(programs, receiver, options, exported):
    body = """
        theirs = {"gen_ai.input.messages": "my CANARY"}
        with tracer.start_as_current_span("agent", attributes=theirs), ao.Run("support"):
            tracer.start_span("chat", attributes=theirs).end()
        tracer.start_span("GET", attributes={"url.query": "page=2"}).end()
    """
    programs.run(program(options, body, before=OWN_PROVIDER))

    for name in ("agent", "chat"):
        assert receiver.span(name).attributes.get("gen_ai.input.messages") == exported
    assert receiver.span("GET").attributes == {"url.query": "page=2"}


@pytest.mark.parametrize("before", ["", OWN_PROVIDER], ids=["our provider", "the app's"])
def test_tokens_are_on_one_span_for_each_request(programs, receiver, before):
    body = """
        def client(tokens, operation="chat"):
            usage = {"gen_ai.operation.name": operation, "gen_ai.usage.input_tokens": tokens}
            return tracer.start_span("client", attributes=usage)

        def ask(call):
            client(1).end()
            call.usage = ao.Usage(input_tokens=1)

        with ao.Run("recorded"):
            ao.ModelCall("gpt-4o").call(ask)
        with ao.Run("not recorded"), ao.ModelCall("gpt-4o"), trace.use_span(client(2), True):
            client(2).end()
        with ao.Run("closed late"):
            with ao.ModelCall("gpt-4o") as call:
                stream, call.usage = client(3), ao.Usage(input_tokens=3)
            stream.end()
        with ao.Run("also embeds"), ao.ModelCall("gpt-4o") as call:
            client(3, "embeddings").end()
            ask(call)
        guard = ao.Hooks()
        guard.before(ao.ModelCall)(lambda call: client(4).end())
        with ao.Run("judged by a model", hooks=guard):
            ao.ModelCall("gpt-4o").call(ask)
        with ao.Run("two layers of theirs"), trace.use_span(client(6), True):
            client(6).end()
    """
    programs.run(program(OFF, body, before))

    totals = {}
    for span in sorted(receiver.spans, key=lambda span: span.start_ns):
        tokens = span.attributes.get("gen_ai.usage.input_tokens", 0)
        totals[span.trace_id] = totals.get(span.trace_id, 0) + tokens
    assert list(totals.values()) == [1, 2, 3, 4, 5, 6]
