"""What is retried, what is given up, and what counts as delivered, by the OTLP specification."""

import time
from email.utils import formatdate

import pytest

from tests.pipeline.programs import DROPPED, RUNS, expect, finish
from tests.support.otlp_receiver import OtlpReceiver, wait_until
from tests.support.raw_server import ok, raw_server

pytestmark = pytest.mark.preloaded

HTTP, GRPC = "http/protobuf", "grpc"
TRACES_ONLY = {"OTEL_LOGS_EXPORTER": "none", "OTEL_METRICS_EXPORTER": "none"}
FLUSH = "telemetry = ao.setup(); work(); say('flushed', telemetry.flush(60))"
# Metrics stay in the process, so that the count of drops is seen whatever the receiver does.
FLUSH_AND_COUNT = """
    from prometheus_client import REGISTRY
    telemetry = ao.setup(registry=REGISTRY)
    work()
    flushed = telemetry.flush(60)
    dropped = [m for m in REGISTRY.collect() if m.name == "agent_otel_telemetry_dropped"]
    say(flushed, int(sum(s.value for m in dropped for s in m.samples if s.name.endswith("total"))))
"""


def flush_and_count(programs, **options):
    result = programs.run(FLUSH_AND_COUNT, OTEL_LOGS_EXPORTER="none", **options)
    return result.stdout.strip(), result.stderr


def test_an_outage_that_outlasts_the_timeout_loses_nothing(programs, protocol):
    with OtlpReceiver(protocol, mode="refuse") as away:
        app = programs.start(
            """
            telemetry = ao.setup()
            for _ in range(3000):
                work()
            say("flushed", telemetry.flush(2))
            input()
            """,
            to=away,
            OTEL_EXPORTER_OTLP_TIMEOUT=1 if protocol == HTTP else 5,
        )
        assert expect(app, "flushed") == "False"
    with OtlpReceiver(protocol, port=away.port) as back:
        wait_until(lambda: back.requests)  # with no flush to prompt it
        assert "dropping" not in finish(app, stdin="\n").stderr

    assert len({span.span_id for span in back.spans}) == 9000
    assert len({log.span_id for log in back.logs}) >= 3000
    assert back.total(RUNS) == 3000
    assert back.total(DROPPED) == 0


def test_an_outage_past_the_bound_keeps_the_oldest_and_counts_the_rest(programs, receiver):
    receiver.status = 503
    app = programs.start(
        """
        telemetry = ao.setup()
        work("first")
        telemetry.flush(1)
        for _ in range(200):
            work()
        say("flushed", telemetry.flush(1))
        input()
        """,
        AGENT_OTEL_QUEUE_BYTES=100_000,
    )
    expect(app, "flushed")
    receiver.status = 200

    assert "overflowed" in finish(app, stdin="\n").stderr
    assert receiver.span("invoke_agent first")
    assert 0 < receiver.total(DROPPED, signal="traces") == 603 - len(receiver.spans)


@pytest.mark.parametrize(
    ("protocol", "status"),
    [(HTTP, status) for status in (429, 502, 503, 504)]
    + [(GRPC, name) for name in ("CANCELLED", "ABORTED", "OUT_OF_RANGE", "DATA_LOSS", 503)],
)
def test_a_passing_refusal_is_retried(programs, protocol, status):
    with OtlpReceiver(protocol, status=status) as receiver:
        app = programs.start(FLUSH, to=receiver, **TRACES_ONLY)
        wait_until(lambda: len(receiver.turned_down) >= 2)
        receiver.status = 200

        assert finish(app).stdout == "flushed True\n"
    assert len(receiver.spans) == 3


@pytest.mark.parametrize(
    ("protocol", "status"),
    [(HTTP, status) for status in (302, 307, 400, 408, 413, 500)]
    + [(GRPC, name) for name in ("INTERNAL", "UNKNOWN", "RESOURCE_EXHAUSTED")],
)
def test_a_final_refusal_is_counted_named_and_not_retried(programs, protocol, status):
    with OtlpReceiver(protocol, status=status) as receiver:
        said, warning = flush_and_count(programs, to=receiver, OTEL_BSP_SCHEDULE_DELAY=600_000)

    assert said == "False 3"
    assert receiver.turned_down == [status]
    assert str(status) in warning
    assert ("redirect" in warning) is (status in (302, 307))
    assert "SECRET" not in warning


@pytest.mark.parametrize("form", [HTTP, GRPC, "date"])
def test_the_receivers_wish_to_wait_is_kept_even_by_a_flush(programs, form):
    with OtlpReceiver(GRPC if form == GRPC else HTTP, status=429) as receiver:
        app = programs.start(
            """
            telemetry = ao.setup()
            say("ready")
            input()
            work()
            while not telemetry.flush(0.1):
                pass
            """,
            to=receiver,
            OTEL_EXPORTER_OTLP_TIMEOUT=2,
            **TRACES_ONLY,
        )
        expect(app, "ready")
        earliest = time.monotonic() + 3
        receiver.retry_after = formatdate(time.time() + 4, usegmt=True) if form == "date" else 3
        print(file=app.stdin, flush=True)
        wait_until(lambda: len(receiver.turned_down) >= 2, 20)
        receiver.status = 200
        finish(app)

    assert receiver.turned_down_at[1] >= earliest
    assert len(receiver.spans) == 3


@pytest.mark.parametrize(("rejected", "said"), [(2, "False 2"), (0, "True 0")])
def test_a_partial_success_counts_what_was_rejected(programs, protocol, rejected, said):
    with OtlpReceiver(protocol) as receiver:
        receiver.partial = (rejected, "over quota")
        result = flush_and_count(programs, to=receiver, OTEL_BSP_SCHEDULE_DELAY=600_000)

    assert result[0] == said
    assert "over quota" in result[1]
    assert len(receiver.requests) == 1


@pytest.mark.parametrize("signal", ["metrics", "logs"])
def test_a_partial_success_of_another_signal_fails_the_flush(programs, receiver, signal):
    receiver.partial = (1, "")
    only = TRACES_ONLY | {"OTEL_TRACES_EXPORTER": "none", f"OTEL_{signal.upper()}_EXPORTER": "otlp"}

    assert programs.run(FLUSH, **only).stdout == "flushed False\n"


@pytest.mark.parametrize(
    ("content_type", "body", "said"),
    [
        ("text/html", b"<!doctype html><title>Sign in</title>", "False 3"),
        ("application/json", b'{"partialSuccess": {"rejectedSpans": "1"}}', "False 1"),
        ("application/json", b'{"id": "job-7"}', "True 0"),
        ("text/html", b"OK", "True 0"),
    ],
)
def test_a_200_is_read_before_it_is_believed(programs, content_type, body, said):
    with raw_server(lambda _: ok(content_type, body)) as url:
        options = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_BSP_SCHEDULE_DELAY": 600_000}
        assert flush_and_count(programs, **options)[0] == said


@pytest.mark.parametrize(
    "head", [b"X-Pad: ", b"Content-Length: 9999\r\n\r\n"], ids=["head", "body"]
)
def test_a_reply_that_drips_is_given_up_and_the_request_sent_again(programs, head):
    bodies = []

    def answer(body):
        bodies.append(body)
        if len(bodies) > 1:
            yield from ok()
            return
        yield b"HTTP/1.1 200 OK\r\n" + head
        for _ in range(9000):
            time.sleep(0.05)
            yield b"a"

    with raw_server(answer) as url:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_TIMEOUT": 1}
        source = FLUSH.replace("60", "20")
        result = programs.run(source, AGENT_OTEL_EXIT_TIMEOUT=0, **variables, **TRACES_ONLY)

    assert result.stdout == "flushed True\n"
    assert bodies[0] in bodies[1:]


@pytest.mark.parametrize(
    "refusal",
    [[], [b"HTTP/1.1 504 Gateway Timeout\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"]],
    ids=["no answer", "504"],
)
def test_a_request_that_never_gets_through_holds_up_no_other_and_is_given_up(programs, refusal):
    taken = []

    def answer(body):
        if b"troublesome" in body:
            return refusal
        taken.append(body)
        return ok()

    with raw_server(answer) as url:
        result = programs.run(
            """
            from prometheus_client import REGISTRY, generate_latest
            telemetry = ao.setup(registry=REGISTRY)
            work("troublesome")
            telemetry.flush(0.5)
            runs = 0
            while b'signal="traces"' not in generate_latest():
                ao.Run("healthy").start().end()
                runs += 1
                telemetry.flush(0.1)
            say(runs)
            """,
            OTEL_EXPORTER_OTLP_ENDPOINT=url,
            OTEL_LOGS_EXPORTER="none",
        )

    assert b"".join(taken).count(b"invoke_agent healthy") == int(result.stdout) > 0
    assert "dropping telemetry" in result.stderr


def test_a_long_outage_is_warned_of_before_anything_is_lost(programs, receiver):
    receiver.status = 503
    app = programs.start("ao.setup(); work(); input()")

    warning = app.stderr.readline()
    receiver.status = 200

    assert "holding telemetry" in warning
    assert "503" in warning
    assert finish(app, stdin="\n").stderr == ""
    assert len(receiver.spans) == 3


@pytest.mark.parametrize(("loggers", "shown"), [({}, True), ({"agent_otel": {"level": 50}}, False)])
def test_only_a_deliberate_logging_config_mutes_the_warning(programs, receiver, loggers, shown):
    receiver.status = 400
    result = programs.run(f"""
        import logging.config
        ao.setup()
        logging.config.dictConfig({{
            "version": 1,
            "handlers": {{"out": {{"class": "logging.StreamHandler", "stream": sys.stdout}}}},
            "root": {{"handlers": ["out"], "level": "INFO"}},
            "loggers": {loggers},
        }})
        ao.hooks.on_end(ao.Run)(lambda run: 1 / 0)
        work()
    """)

    assert ("dropping telemetry" in result.stdout) is shown
    assert ("crashed" in result.stdout) is shown
    assert len(result.stdout.splitlines()) == 2 * shown


def test_a_signals_own_endpoint_is_used_as_given(programs, receiver):
    url = f"{receiver.endpoint}/v1/traces/"
    programs.run(FLUSH, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=url, **TRACES_ONLY)

    assert set(receiver.paths) == {"/v1/traces/"}


@pytest.mark.parametrize(
    ("option", "value"), [("PROTOCOL", "http/json"), ("TIMEOUT", "5s"), ("COMPRESSION", "zstd")]
)
def test_an_option_that_we_lack_gets_one_warning_and_the_default(programs, receiver, option, value):
    result = programs.run(FLUSH, **{f"OTEL_EXPORTER_OTLP_{option}": value})

    (warning,) = result.stderr.splitlines()
    assert value in warning
    assert len(receiver.spans) == 3


@pytest.mark.parametrize("compression", ["gzip", "deflate"])
def test_compression_and_a_signals_own_headers(programs, protocol, compression):
    with OtlpReceiver(protocol) as receiver:
        programs.run(
            FLUSH,
            to=receiver,
            OTEL_EXPORTER_OTLP_COMPRESSION=compression,
            OTEL_EXPORTER_OTLP_HEADERS="x-key=all",
            OTEL_EXPORTER_OTLP_TRACES_HEADERS="x-key=a%20b",
        )

    keys = {request.signal: request.headers["x-key"] for request in receiver.requests}
    assert keys == {"traces": "a b", "metrics": "all", "logs": "all"}
    if protocol == HTTP:
        assert receiver.requests[0].headers["content-encoding"] == compression


def test_an_http_proxy_is_used(programs):
    bodies = []
    with (
        raw_server(lambda body: bodies.append(body) or ok()) as proxy,
        OtlpReceiver(mode="refuse") as unreachable,
    ):
        result = programs.run(FLUSH, to=unreachable, HTTP_PROXY=proxy, **TRACES_ONLY)

    assert result.stdout == "flushed True\n"
    assert b"invoke_agent support" in b"".join(bodies)


def test_a_credential_plug_in_signs_requests(programs, receiver):
    plug_in = """
        import requests

        def session():
            signing = requests.Session()
            signing.headers["x-signed"] = "yes"
            return signing
    """
    entry_point = "[opentelemetry_otlp_credential_provider]\nsigner = signer:session"
    programs.write(plug_in, "signer.py", prelude="")
    programs.write("Name: signer\nVersion: 1", "signer-1.dist-info/METADATA", prelude="")
    programs.write(entry_point, "signer-1.dist-info/entry_points.txt", prelude="")

    programs.run(FLUSH, OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER="signer")

    assert {request.headers["x-signed"] for request in receiver.requests} == {"yes"}
