import socket
import urllib.request

import pytest

from tests.pipeline.programs import INPUT_TOKENS, RUN_DURATION, RUNS, expect, finish
from tests.support.otlp_receiver import OtlpReceiver, free_port, wait_until
from tests.support.structured import structured

pytestmark = pytest.mark.preloaded

APP_PROVIDERS = """
        from opentelemetry import metrics, trace
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        spans, reader = InMemorySpanExporter(), InMemoryMetricReader()
        tracers = TracerProvider(resource=Resource.create({"service.name": "shop"}))
        tracers.add_span_processor(BatchSpanProcessor(spans, schedule_delay_millis=600_000))
        meters = MeterProvider([reader])
"""


@pytest.mark.new_interpreter
def test_one_call_delivers_spans_metrics_and_logs_and_prints_nothing(programs, protocol):
    with OtlpReceiver(protocol) as receiver:
        result = programs.run(
            "ao.setup(service_name='desk'); work()", to=receiver, PYTHONWARNINGS="error"
        )

    assert (result.stdout, result.stderr) == ("", "")
    run = receiver.span("invoke_agent support")
    assert [span.name for span in receiver.children(run)] == ["chat gpt-4o", "execute_tool search"]
    assert receiver.total(RUNS, outcome="ok") == receiver.total(RUN_DURATION) == 1
    assert receiver.total(INPUT_TOKENS) == 100
    assert all(point.cumulative for point in receiver.points() if point.kind != "gauge")
    assert {log.trace_id for log in receiver.logs} == {run.trace_id}
    everything = [*receiver.spans, *receiver.points(), *receiver.logs]
    assert {item.resource["service.name"] for item in everything} == {"desk"}
    assert len({item.resource["service.instance.id"] for item in everything}) == 1


def test_telemetry_arrives_while_the_process_runs_without_a_flush(programs, receiver):
    app = programs.start("ao.setup(); work(); block()")
    expect(app, "blocked")

    # Well under the SDK's minute, which is too slow for the alert rules.
    wait_until(lambda: receiver.total(RUNS) == 1, timeout=45)
    assert len(receiver.spans) == 3


def test_our_tracer_provider_becomes_the_global_one(programs, receiver):
    programs.run("""
        from opentelemetry import trace
        tracer = trace.get_tracer("shop")
        ao.setup()
        with tracer.start_as_current_span("GET /ask"), ao.ToolCall("search", {}):
            tracer.start_span("SELECT").end()
    """)

    tool = receiver.span("execute_tool search")
    assert tool.parent_id == receiver.span("GET /ask").span_id
    assert receiver.span("SELECT").parent_id == tool.span_id


def test_the_apps_global_providers_are_used_flushed_and_left_working(programs, receiver):
    result = programs.run(
        APP_PROVIDERS
        + """
        trace.set_tracer_provider(tracers)
        metrics.set_meter_provider(meters)
        telemetry = ao.setup()
        work()
        assert telemetry.shutdown()
        assert len(spans.get_finished_spans()) == 3
        assert "agent_otel.runs" in reader.get_metrics_data().to_json()

        assert trace.get_tracer_provider() is tracers
        trace.get_tracer("shop").start_span("later").end()
        tracers.force_flush()
        assert len(spans.get_finished_spans()) == 4
    """
    )

    assert result.stderr == ""
    assert {request.signal for request in receiver.requests} == {"logs"}
    assert receiver.logs[0].resource["service.name"] == "shop"


def test_providers_given_as_arguments_do_not_become_global(programs, receiver):
    programs.run(
        APP_PROVIDERS
        + """
        telemetry = ao.setup(tracer_provider=tracers, meter_provider=meters)
        work()
        assert telemetry.flush(60)
        assert len(spans.get_finished_spans()) == 3
        assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    """
    )

    assert receiver.spans == receiver.points() == []


def test_a_second_call_returns_the_same_handle_and_warns_only_if_it_differs(programs, receiver):
    result = programs.run("""
        first = ao.setup(service_name="desk")
        assert ao.setup(service_name="desk") is first
        assert ao.setup() is first
        assert ao.setup(service_name="desk", capture_content=True) is first
        work()
    """)

    assert result.stderr == "setup() was called before, so it ignores capture_content\n"
    assert len(receiver.spans) == 3
    assert receiver.total(RUNS) == 1
    assert b"weather" not in receiver.raw


def test_shutdown_stops_recording_and_setup_starts_afresh(programs, receiver):
    result = programs.run("""
        from opentelemetry import trace
        first = ao.setup()
        work("first")
        assert first.shutdown()
        assert not first.flush()
        work("unrecorded")
        assert ao.setup() is not first
        work("second")
        trace.get_tracer("shop").start_span("own").end()
    """)

    assert result.stderr == ""
    roots = {span.name for span in receiver.spans if span.parent_id is None}
    assert roots == {"invoke_agent first", "invoke_agent second", "own"}
    assert receiver.total(RUNS) == 2


def test_shutdown_leaves_no_thread_or_port_behind(programs):
    programs.run(f"""
        for _ in range(2):
            assert ao.setup(prometheus_port={free_port()}).shutdown()
        deadline = time.monotonic() + 60
        while len(sys._current_frames()) > 1:
            assert time.monotonic() < deadline, sys._current_frames()
            time.sleep(0.01)
    """)


def test_a_port_serves_metrics_on_loopback_instead_of_otlp(programs, receiver):
    port = free_port()
    app = programs.start(f"""
        telemetry = ao.setup(prometheus_port={port})
        work()
        say("listening on", telemetry._runtime._scrape._server.server_address[0])
        input()
    """)
    assert expect(app, "listening on") == "127.0.0.1"
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        page = response.read().decode()
    finish(app, stdin="\n")

    assert 'agent_otel_runs_total{gen_ai_agent_name="support",outcome="ok"} 1.0' in page
    assert len(receiver.spans) == 3
    assert receiver.points() == []


def test_a_registry_gets_the_metrics_instead_of_otlp(programs, receiver):
    programs.run("""
        from prometheus_client import REGISTRY
        ao.setup(registry=REGISTRY)
        work()
        labels = {"gen_ai_agent_name": "support", "outcome": "ok"}
        assert REGISTRY.get_sample_value("agent_otel_runs_total", labels) == 1
    """)

    assert receiver.points() == []


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        ("", {"OTEL_EXPORTER_OTLP_PROTOCOL": "udp"}, "'udp' is an unknown protocol"),
        ("", {"OTEL_SPAN_EVENT_COUNT_LIMIT": "many"}, "OTEL_SPAN_EVENT_COUNT_LIMIT must be"),
        ("", {"OTEL_BSP_MAX_QUEUE_SIZE": "0"}, "OTEL_BSP_MAX_QUEUE_SIZE must be"),
        ("prometheus_port=BUSY", {}, "the port is in use"),
        ("prometheus_port=FREE, prices={'m': {'input': -1}}", {}, "input of 'm' is -1"),
        ("redact=['(']", {}, "'(' is not a valid regex"),
        ("tracer_provider='jaeger'", {}, "tracer_provider must be a provider, not a str"),
        ("prometheus_port=FREE, meter_provider=object()", {}, "cannot be combined"),
        ("registry=REGISTRY", {"PROMETHEUS_MULTIPROC_DIR": "."}, "send metrics by OTLP"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing_behind(
    programs, receiver, arguments, variables, cause
):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        result = programs.run(
            f"""
            from prometheus_client import REGISTRY
            BUSY, FREE = {busy.getsockname()[1]}, {free_port()}
            try:
                ao.setup({arguments})
            except ao.ConfigError as error:
                say(error)
            for name in {list(variables)}:
                del os.environ[name]
            ao.setup(prometheus_port=FREE)
            work()
            """,
            **variables,
        )

    assert cause in result.stdout
    assert result.stdout.count("\n") == 1
    assert len(receiver.spans) == 3


def test_a_header_that_cannot_be_read_is_named_without_its_secret(programs, protocol):
    with OtlpReceiver(protocol) as receiver:
        result = programs.run(
            "ao.setup(); work()",
            to=receiver,
            OTEL_EXPORTER_OTLP_HEADERS="tenant=acme,Authorization: Bearer CANARY",
        )

    assert "CANARY" not in result.stderr
    assert "OTEL_EXPORTER_OTLP_HEADERS" in result.stderr
    assert {request.headers["tenant"] for request in receiver.requests} == {"acme"}


def test_console_prints_a_waterfall_on_standard_error_and_still_exports(programs, receiver):
    result = programs.run("""
        ao.setup(console=True, capture_content=True, prices={"gpt-4o": {"input": 2, "output": 5}})
        work()
    """)

    heading, run, model, tool = (line.split() for line in result.stderr.splitlines())
    assert heading == ["span", "time", "tokens", "cost", "outcome"]
    assert run[:2] + run[-3:] == ["invoke_agent", "support", "110", "$0.000250", "ok"]
    assert model[:2] + model[-3:] == ["chat", "gpt-4o", "110", "$0.000250", "ok"]
    assert tool[:2] + tool[-1:] == ["execute_tool", "search", "ok"]
    assert "weather" not in result.stderr
    assert result.stdout == ""
    assert len(receiver.spans) == 3


def test_options_come_from_the_environment(programs, receiver):
    (programs.folder / "prices.json").write_text('{"gpt-4o": {"input": 1000, "output": 0}}')

    programs.run(
        "ao.setup(); work('one'); work('two')",
        OTEL_SERVICE_NAME=" desk ",
        OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT="span_only",
        OTEL_EXPORTER_OTLP_HEADERS="x-team=support",
        AGENT_OTEL_REDACT="eat",
        AGENT_OTEL_PRICES="prices.json",
        AGENT_OTEL_LABEL_CAP="1",
    )

    tool = receiver.spans_named("execute_tool search")[0]
    assert tool.resource["service.name"] == "desk"
    assert structured(tool.attributes["gen_ai.tool.call.arguments"]) == {"query": "w[redacted]her"}
    assert receiver.total("agent_otel.cost.usd") == pytest.approx(0.2)
    assert receiver.total(RUNS, gen_ai_agent_name="_OTHER") == 1
    assert {request.headers["x-team"] for request in receiver.requests} == {"support"}


@pytest.mark.parametrize(
    ("variables", "signals"),
    [
        ({"OTEL_SDK_DISABLED": " TRUE "}, set()),
        ({"OTEL_TRACES_EXPORTER": "none"}, {"metrics", "logs"}),
        ({"OTEL_METRICS_EXPORTER": "None", "OTEL_LOGS_EXPORTER": "NONE"}, {"traces"}),
        ({"OTEL_TRACES_SAMPLER": "always_off"}, {"metrics", "logs"}),
    ],
)
def test_the_standard_switches_turn_signals_off(programs, receiver, variables, signals):
    result = programs.run("t = ao.setup(); work(); assert t.flush(60)", **variables)

    assert {request.signal for request in receiver.requests} == signals
    assert result.stderr == ""


def test_the_sdks_own_words_work_as_people_type_them(programs, receiver):
    result = programs.run(
        """
        ao.setup()
        work()
        assert os.environ["OTEL_TRACES_SAMPLER"] == " Always_Off\\r"
        """,
        OTEL_TRACES_SAMPLER=" Always_Off\r",
        OTEL_METRICS_EXEMPLAR_FILTER="ALWAYS_OFF ",
    )

    assert (receiver.spans, receiver.total("agent_otel.runs"), result.stderr) == ([], 1, "")


def test_an_unknown_exemplar_filter_is_a_config_error(programs):
    result = programs.run(
        """
        try:
            ao.setup()
        except ao.ConfigError as error:
            say(error)
        """,
        OTEL_METRICS_EXEMPLAR_FILTER="sometimes",
    )

    assert "always_off, not 'sometimes'" in result.stdout
