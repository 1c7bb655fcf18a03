"""With delta temporality, a count is sent at most once, and kept if it was certainly refused."""

import time

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from tests.pipeline.programs import DROPPED, INPUT_TOKENS, RUN_DURATION, RUNS, expect, finish
from tests.support.otlp_receiver import OtlpReceiver
from tests.support.raw_server import ok, raw_server

pytestmark = pytest.mark.preloaded

DELTA = {
    "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": " Delta ",
    "OTEL_METRIC_EXPORT_INTERVAL": 600_000,
    "OTEL_TRACES_EXPORTER": "none",
    "OTEL_LOGS_EXPORTER": "none",
}
TWO_EXPORTS = """
    telemetry = ao.setup()
    work()
    say("first", telemetry.flush(float(sys.argv[1])))
    sys.stdin.readline()
    work()
    say("second", telemetry.flush(60))
"""


def added_up(receiver, name):
    return sum(point.value for point in receiver.all_points if point.name == name)


def test_each_export_holds_what_is_new_in_intervals_that_join(programs, receiver):
    source = """
        telemetry = ao.setup()
        for runs in (2, 0, 3):
            for _ in range(runs):
                work()
            assert telemetry.flush(60)
        if os.fork() == 0:
            work()
            os._exit(not telemetry.flush(60))
        assert os.wait()[1] == 0
    """
    programs.run(source, **DELTA)

    for name, each in ((INPUT_TOKENS, 100), (RUN_DURATION, 1)):
        points = [point for point in receiver.all_points if point.name == name]
        assert [point.value for point in points] == [2 * each, 3 * each, each]
        assert not any(point.cumulative for point in points)
        assert points[1].proto.start_time_unix_nano == points[0].proto.time_unix_nano
    assert [sum(point.proto.bucket_counts) for point in points] == [2, 3, 1]
    assert len({bytes(e.trace_id) for point in points for e in point.proto.exemplars}) >= 3
    assert added_up(receiver, RUNS) == 6


@pytest.mark.parametrize("status", [401, 429, 503])
def test_counts_that_were_refused_go_with_the_next_export(status, programs, receiver):
    receiver.status = status
    process = programs.launch(programs.write(TWO_EXPORTS), 0.3, **DELTA)
    assert expect(process, "first") == "False"
    receiver.status = 200

    assert finish(process, stdin="\n").stdout.strip() == "second True"
    assert (added_up(receiver, RUNS), added_up(receiver, DROPPED)) == (2, 0)


def test_so_do_counts_that_found_no_connection(protocol, programs):
    with OtlpReceiver(protocol, mode="refuse") as down:
        process = programs.launch(programs.write(TWO_EXPORTS), 0.3, to=down, **DELTA)
        assert expect(process, "first") == "False"
    with OtlpReceiver(protocol, port=down.port) as receiver:
        finish(process, stdin="\n")

    assert (added_up(receiver, RUNS), added_up(receiver, DROPPED)) == (2, 0)


def hang_up():
    return []


def time_out():
    time.sleep(3)
    return ok()


def bad_gateway():
    return [b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n"]


@pytest.mark.parametrize("fail", [hang_up, time_out, bad_gateway])
def test_counts_that_may_have_arrived_are_not_sent_again(fail, programs):
    requests = []

    def answer(body):
        requests.append(ExportMetricsServiceRequest.FromString(body))
        return fail() if len(requests) <= 2 else ok()

    with raw_server(answer) as url:
        options = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_TIMEOUT": 1.5}
        process = programs.launch(programs.write(TWO_EXPORTS), 60, **DELTA, **options)
        result = finish(process, stdin="\n")

    def total(name, among):
        metrics = (m for r in among for m in r.resource_metrics[0].scope_metrics[0].metrics)
        return sum(p.as_double for m in metrics if m.name == name for p in m.sum.data_points)

    assert result.stdout.split() == ["first", "False", "second", "True"]
    assert "dropping telemetry" in result.stderr
    assert (total(RUNS, requests), total(DROPPED, requests[2:])) == (2, 2)
