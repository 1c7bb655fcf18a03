import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from agent_otel import pricing
from tests.pipeline.programs import Programs, finish
from tests.support.fork_server import preloaded_python
from tests.support.otlp_receiver import OtlpReceiver

HTTP, GRPC = "http/protobuf", "grpc"
both_protocols = pytest.mark.parametrize("protocol", [HTTP, GRPC])


@pytest.fixture
def receiver():
    with OtlpReceiver() as running:
        yield running


@pytest.fixture
def doctor(tmp_path, receiver):
    """Runs the doctor, checks its exit status, and returns what it printed."""

    def consult(*arguments, status, **variables):
        process = programs.launch("-m", "agent_otel", "doctor", *arguments, **variables)
        result = finish(process, status)
        assert (result.stdout if status == 2 else result.stderr) == ""
        return result.stdout + result.stderr

    with Programs(tmp_path, receiver, preloaded_python()) as programs:
        yield consult


@pytest.fixture
def tls(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "server.pem")
    issued.private_key_pem.write_to_path(tmp_path / "server.key")
    return tmp_path / "server.pem", tmp_path / "server.key"


@contextmanager
def single_page_app():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<html></html>")

        do_POST = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def install(folder, name, version, entry_points=""):
    """Package metadata in the working folder, which `python -m` searches first."""
    info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (info / "entry_points.txt").write_text(entry_points)


def the_problem(report):
    """The one failing line, with its fix."""
    assert "1 problem found" in report, report
    return " ".join(report.partition("FAIL")[2].splitlines()[:2])


@both_protocols
def test_a_working_path_passes_and_gets_one_probe_of_each_signal(doctor, protocol):
    with OtlpReceiver(protocol) as receiver:
        report = doctor(status=0, to=receiver, OTEL_SERVICE_NAME="desk")

    assert "service   desk" in report
    assert "LangChain" in report
    assert receiver.endpoint in report
    (span,), (point,), (log,) = receiver.spans, receiver.points(), receiver.logs
    assert point.attributes["probe"] == log.attributes["probe"] == span.trace_id
    assert span.resource["service.name"] == "agent-otel-doctor"


@pytest.mark.parametrize(
    ("status", "headers"),
    [(200, "authorization=Bearer%20CANARY"), (400, "x-key=CANARY%0A1"), (200, "x-key: CANARY")],
    ids=["good header", "header that cannot be sent", "header that cannot be read"],
)
def test_secrets_are_masked(doctor, receiver, status, headers):
    receiver.status = status

    report = doctor(
        status=0 if "Bearer" in headers else 1,
        OTEL_EXPORTER_OTLP_ENDPOINT=receiver.endpoint.replace("//", "//me:CANARY@"),
        OTEL_EXPORTER_OTLP_HEADERS=headers,
        AGENT_OTEL_REDACT="CANARY",
    )

    assert "CANARY" not in report
    assert "***@127.0.0.1" in report


@pytest.mark.parametrize("name", ["OTEL_METRIC_EXPORT_INTERVAL", "OTEL_SPAN_EVENT_COUNT_LIMIT"])
def test_a_setting_that_setup_would_refuse(doctor, name):
    assert doctor(status=2, **{name: "15s"}).startswith(f"Error: {name} must be")


@both_protocols
def test_nothing_listening(doctor, protocol):
    with OtlpReceiver(protocol, mode="refuse") as closed:
        problem = the_problem(doctor(status=1, to=closed))

    assert f"nothing is listening at 127.0.0.1:{closed.port}" in problem


@pytest.mark.parametrize(("served", "chosen"), [(GRPC, HTTP), (HTTP, GRPC)])
def test_the_wrong_protocol_for_the_port(doctor, served, chosen):
    with OtlpReceiver(served) as receiver:
        problem = the_problem(doctor(status=1, to=receiver, OTEL_EXPORTER_OTLP_PROTOCOL=chosen))

    assert f"set OTEL_EXPORTER_OTLP_PROTOCOL={served}" in problem


def test_a_doubled_path(doctor, receiver):
    report = doctor(status=1, OTEL_EXPORTER_OTLP_ENDPOINT=f"{receiver.endpoint}/v1/traces/")

    assert "remove /v1/traces" in the_problem(report)


def test_a_missing_path(doctor, receiver):
    report = doctor(status=1, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=receiver.endpoint)

    assert "end OTEL_EXPORTER_OTLP_TRACES_ENDPOINT with /v1/traces" in the_problem(report)


@both_protocols
def test_refused_credentials(doctor, protocol):
    with OtlpReceiver(protocol, status=401) as receiver:
        problem = the_problem(doctor(status=1, to=receiver))

    assert "401" in problem
    assert "OTEL_EXPORTER_OTLP_HEADERS" in problem


@both_protocols
def test_an_untrusted_certificate_and_the_fix_for_it(doctor, protocol, tls):
    with OtlpReceiver(protocol, tls=tls) as receiver:
        given = {"to": receiver, "REQUESTS_CA_BUNDLE": None, "CURL_CA_BUNDLE": None}
        assert "OTEL_EXPORTER_OTLP_CERTIFICATE" in the_problem(doctor(status=1, **given))
        doctor(status=0, OTEL_EXPORTER_OTLP_CERTIFICATE="ca.pem", **given)


@both_protocols
def test_mutual_tls(doctor, protocol, tls, tmp_path):
    given = {"OTEL_EXPORTER_OTLP_CERTIFICATE": "ca.pem"}
    given |= {"REQUESTS_CA_BUNDLE": None, "CURL_CA_BUNDLE": None}
    identity = {
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": tls[0],
        "OTEL_EXPORTER_OTLP_CLIENT_KEY": tls[1],
    }

    with OtlpReceiver(protocol, tls=tls, clients=tmp_path / "ca.pem") as receiver:
        doctor(status=1, to=receiver, **given)
        doctor(status=0, to=receiver, **given, **identity)


def test_a_certificate_bundle_that_overrides_the_standard_variable(doctor, tls, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "company.pem")
    given = {"OTEL_EXPORTER_OTLP_CERTIFICATE": "ca.pem", "REQUESTS_CA_BUNDLE": "company.pem"}

    with OtlpReceiver(tls=tls) as receiver:
        assert "company.pem" in the_problem(doctor(status=1, to=receiver, **given))


@both_protocols
@pytest.mark.parametrize(("right", "wrong"), [("https", "http"), ("http", "https")])
def test_tls_on_one_side_only(doctor, protocol, tls, right, wrong):
    with OtlpReceiver(protocol, tls=tls if right == "https" else None) as receiver:
        endpoint = f"{wrong}://127.0.0.1:{receiver.port}"
        problem = the_problem(doctor(status=1, to=receiver, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint))

    assert "TLS" in problem
    assert f"with {right}://" in problem


def test_a_web_page_that_answers_200_to_anything(doctor):
    with single_page_app() as url:
        assert "is a web page" in the_problem(doctor(status=1, OTEL_EXPORTER_OTLP_ENDPOINT=url))


def test_far_ends_that_are_down_or_something_else(doctor):
    with single_page_app() as url, OtlpReceiver(mode="refuse") as closed:
        report = doctor("--jaeger", url, "--prometheus", closed.endpoint, status=1)

    assert f"{url} does not answer as Jaeger" in report
    assert f"{closed.endpoint} does not answer as Prometheus" in report


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"OTEL_SDK_DISABLED": "True"}, "OTEL_SDK_DISABLED"),
        ({"OTEL_TRACES_EXPORTER": "none"}, "OTEL_TRACES_EXPORTER"),
        ({"OTEL_TRACES_SAMPLER": "parentbased_always_off"}, "keeps no traces"),
        (
            {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"},
            "keeps no traces",
        ),
        ({"LANGSMITH_TRACING": "true", "LANGSMITH_TRACING_MODE": "otel"}, "counted twice"),
    ],
)
def test_settings_that_hide_or_double_traces(doctor, variables, cause):
    assert cause in the_problem(doctor(status=1, **variables))


def test_settings_that_do_no_harm_are_shown_but_pass(doctor):
    report = doctor(
        status=0,
        OTEL_TRACES_SAMPLER="parentbased_traceidratio",
        OTEL_TRACES_SAMPLER_ARG="0.001",
        OPENAI_AGENTS_DISABLE_TRACING="1",
    )

    assert "0.001" in report
    assert "OPENAI_AGENTS_DISABLE_TRACING" in report


def test_a_second_instrumentor_and_the_fix_for_it(doctor, tmp_path):
    entry_point = "[opentelemetry_instrumentor]\nlangchain = other:Instrumentor\n"
    install(tmp_path, "openinference-instrumentation-langchain", "1.0", entry_point)

    assert "add langchain to OTEL_PYTHON_DISABLED" in the_problem(doctor(status=1))
    doctor(status=0, OTEL_PYTHON_DISABLED_INSTRUMENTATIONS="redis, langchain")


def test_a_client_instrumentor_is_no_problem(doctor, tmp_path):
    install(tmp_path, "opentelemetry-instrumentation-genai-openai", "1.0")

    assert "second instrumentor" not in doctor(status=0)


def test_each_library_is_steered_watched_or_not_seen(doctor, tmp_path):
    for name in ("agent-framework-core", "llama-index-core", "dspy", "xai-sdk", "semantic-kernel"):
        install(tmp_path, name, "9.9")
    install(tmp_path, "openinference-instrumentation-dspy", "1.0")

    report = doctor(status=0)

    assert re.search(r"LangChain and LangGraph \S+: steered", report)
    assert re.search(r"OpenAI's SDK \S+: steered", report)
    assert re.search(r"Microsoft Agent Framework 9.9: watched.*\n.*@agent_otel.tool", report)
    assert "DSPy 9.9: watched once the program calls" in report
    assert re.search(r"LlamaIndex 9.9: not seen.*\n.*pip install openinference-\S+-index", report)
    assert "Semantic Kernel 9.9: watched once SEMANTICKERNEL_" in report
    assert re.search(r"xAI's SDK 9.9: not seen\n.*ModelCall", report)

    report = doctor(status=0, AGENT_OTEL_SKIP="openai", ENABLE_INSTRUMENTATION="false")

    assert re.search(r"OpenAI's SDK \S+: not seen.*\n.*remove openai from", report)
    assert "Framework 9.9: not seen, because ENABLE_INSTRUMENTATION is off" in report


def test_what_is_skipped_is_no_problem(doctor, tmp_path):
    install(tmp_path, "crewai", "0.1")
    install(tmp_path, "openinference-instrumentation-crewai", "1.0")
    install(tmp_path, "agent-framework-core", "9.9")

    report = doctor(status=0, AGENT_OTEL_SKIP="crewai,other_spans")

    assert "Framework 9.9: not seen, because AGENT_OTEL_SKIP names other_spans" in report


def test_a_framework_that_is_too_old(doctor, tmp_path):
    install(tmp_path, "crewai", "0.1")

    assert "pip install -U crewai" in the_problem(doctor(status=1))


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["--jaeger", "file:///tmp"], {}, "--jaeger must be like http://host:port"),
        ([], {"OTEL_EXPORTER_OTLP_PROTOCOL": "udp"}, "unknown protocol"),
        ([], {"AGENT_OTEL_SKIP": "opneai"}, "no framework is called 'opneai'"),
    ],
)
def test_bad_input_gets_one_line(doctor, arguments, variables, cause):
    (line,) = doctor(*arguments, status=2, **variables).splitlines()

    assert cause in line


def test_a_redirect(doctor, receiver):
    receiver.status = 302

    report = doctor(status=1)

    assert f"a redirect to {receiver.endpoint}/login" in report
    assert "SECRET" not in report


@both_protocols
def test_a_partial_acceptance(doctor, protocol):
    with OtlpReceiver(protocol) as receiver:
        receiver.partial = (1, "over quota")
        report = doctor(status=1, to=receiver)

    assert "accepted traces only in part (partial success: 1 rejected: over quota)" in report


def test_throttling(doctor, receiver):
    receiver.status, receiver.retry_after = 429, 30

    assert "slow down" in the_problem(doctor(status=1))


def test_the_age_of_the_price_list(doctor):
    day = pricing.list_date()

    assert re.search(rf"price list .* \d+ days? old.*{day}", doctor(status=0))


def test_delta_temporality_is_shown(doctor):
    assert "deltas" in doctor(status=0, OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE="Delta")


def test_a_protocol_that_is_replaced_is_noted(doctor):
    assert "'http/json' is not" in doctor(status=0, OTEL_EXPORTER_OTLP_PROTOCOL="http/json")
