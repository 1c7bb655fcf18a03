import os

import pytest

from agent_otel import ConfigError
from agent_otel.telemetry import settings
from agent_otel.telemetry.export import destination

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
PROTOCOL = "OTEL_EXPORTER_OTLP_PROTOCOL"
CONTENT, EARLIER_CONTENT = settings.CONTENT_VARIABLES
PRICES = '{\n  "café-1": {"input": 3, "output": 15}\n}\n'


@pytest.fixture(autouse=True)
def env(monkeypatch):
    for name in [name for name in os.environ if "OTEL_" in name]:
        monkeypatch.delenv(name)
    return monkeypatch.setenv


def test_defaults_are_private_and_local():
    defaults = settings.resolve()

    assert not defaults.capture_content
    assert (defaults.prometheus_port, defaults.prometheus_host) == (None, "127.0.0.1")
    assert destination.find("logs").url == "http://localhost:4318/v1/logs"


@pytest.mark.parametrize(
    ("typed", "protocol", "url"),
    [
        (" http://collector:4318/ \r\n", "", "http://collector:4318/v1/traces"),
        ("HTTP://collector:4318/otlp//", " HTTP ", "http://collector:4318/otlp/v1/traces"),
        ("localhost:4318", "Http/Protobuf", "http://localhost:4318/v1/traces"),
        ("collector", "", "http://collector:4318/v1/traces"),
        ("10.0.0.7:4317", "GRPC", "http://10.0.0.7:4317"),
        ("[::1]", "grpc", "http://[::1]:4317"),
        ("otel.ops.svc.cluster.local:4317/", "grpc", "http://otel.ops.svc.cluster.local:4317"),
        ("collector:443", "", "https://collector:443/v1/traces"),
        ("otlp.example.com", "", "https://otlp.example.com/v1/traces"),
        ("otlp.example.com:4317", "grpc", "https://otlp.example.com:4317"),
        ("", "grpc", "http://localhost:4317"),
    ],
)
def test_endpoints_as_people_type_them(env, typed, protocol, url):
    env(ENDPOINT, typed)
    env(PROTOCOL, protocol)

    assert destination.find("traces").url == url


@pytest.mark.parametrize(
    ("typed", "insecure", "scheme"),
    [("otlp.example.com:4317", "TRUE", "http:"), ("collector:4317", "false", "https:")],
)
def test_the_insecure_variable_decides_a_missing_scheme(env, typed, insecure, scheme):
    env(ENDPOINT, typed)
    env("OTEL_EXPORTER_OTLP_INSECURE", insecure)

    assert destination.find("traces").url.startswith(scheme)


def test_a_signals_own_variables_win_and_get_no_path_added(env):
    env(ENDPOINT, "http://collector:4317")
    env(PROTOCOL, "grpc")
    env("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "http://prometheus:9090/in/")
    env("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "http/protobuf")

    assert str(destination.find("metrics")) == "http://prometheus:9090/in/ (http/protobuf)"
    assert str(destination.find("traces")) == "http://collector:4317 (grpc)"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (ENDPOINT, "http://"),
        (ENDPOINT, "collector:port"),
        (ENDPOINT, "grpc://collector:4317"),
        (ENDPOINT, '"http://collector:4318"'),
        (PROTOCOL, "thrift"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_EXPORTER_PROMETHEUS_PORT", "70000"),
        ("AGENT_OTEL_CONSOLE", "maybe"),
        ("AGENT_OTEL_LABEL_CAP", "0"),
        ("AGENT_OTEL_EXIT_TIMEOUT", "2s"),
        ("AGENT_OTEL_EXIT_TIMEOUT", "nan"),
        ("AGENT_OTEL_PRICES", "missing.json"),
    ],
)
def test_a_wrong_variable_is_named_with_its_value(env, name, value):
    env(name, value)

    with pytest.raises(ConfigError) as refusal:
        settings.resolve()
        destination.find("traces")

    assert name in str(refusal.value)
    assert repr(value) in str(refusal.value)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("True", True), (" 1", True), ("YES\r", True), ("no", False), ("0", False), (" ", False)],
)
def test_our_own_switches_as_people_type_them(env, typed, meant):
    env("AGENT_OTEL_CONSOLE", typed)

    assert settings.resolve().console is meant


def test_an_argument_wins_over_its_variable(env):
    env(CONTENT, "SPAN_ONLY")
    env("OTEL_SERVICE_NAME", "theirs")

    resolved = settings.resolve(capture_content=False, service_name="ours")

    assert (resolved.capture_content, resolved.service_name) == (False, "ours")


def test_the_text_false_does_not_switch_content_on():
    assert settings.resolve(capture_content="false").capture_content is False


@pytest.mark.parametrize(
    ("variables", "captured", "warned"),
    [
        ({CONTENT: " Span_And_Event "}, True, False),
        ({EARLIER_CONTENT: "SPAN_ONLY"}, True, False),
        ({CONTENT: "NO_CONTENT", EARLIER_CONTENT: "SPAN_ONLY"}, False, False),
        ({CONTENT: "true"}, False, True),
        ({CONTENT: "EVENT_ONLY"}, False, True),
    ],
)
def test_the_content_variable_follows_the_conventions(env, caplog, variables, captured, warned):
    for name, value in variables.items():
        env(name, value)

    assert settings.resolve().capture_content is captured
    assert ("set SPAN_ONLY" in caplog.text) is warned


def test_the_standard_exporter_name_opens_the_standard_scrape_port(env):
    env("OTEL_METRICS_EXPORTER", "Prometheus")

    assert settings.resolve().prometheus_port == 9464


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_price_file_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "prices.json"
    path.write_text(PRICES, encoding, newline="\r\n")

    assert settings.resolve(prices=path).prices == {"café-1": {"input": 3, "output": 15}}


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (PRICES.replace("3,", "3,5,").encode(), "line 2"),
        (PRICES.encode("cp1252"), "utf-8"),
        (b'{"m": {"input": NaN, "output": 1}}', "input of 'm' is nan"),
        (b"[]", "expected a mapping"),
        (b"null", "expected a mapping"),
        (b'{"m": {"input": 3}}', "'m' has no output price"),
        (b'{"m": {"input": 3, "input": 4, "output": 1}}', "'input' is listed twice"),
    ],
)
def test_a_malformed_price_file_is_named_with_the_cause(tmp_path, saved, cause):
    path = tmp_path / "prices.json"
    path.write_bytes(saved)

    with pytest.raises(ConfigError, match=r"prices\.json") as refusal:
        settings.resolve(prices=path)

    assert cause in str(refusal.value)
