"""Real agents to a notification or a panel. They all run at once, each as its own service."""

import html
import re
import sys
import time
from contextlib import ExitStack
from subprocess import PIPE
from urllib.parse import parse_qsl, urlsplit

import pytest

from agent_otel.cli.traffic import INCIDENTS
from stack.native import ROOT, Layout
from tests.alerting.grafana import STEP_SECONDS, fill_in, targets
from tests.stack import drill
from tests.stack.clients import (
    agent_environment,
    counted,
    eventually,
    get,
    query,
    running,
    trace,
    value,
    workload,
)
from tests.stack.watching import STALLED_SECONDS
from tests.support.otlp_receiver import free_port

DEMO = [sys.executable, "-m", "agent_otel", "demo", "--seconds", "3000"]
PATHS = ["otlp", "scrape"]
AWKWARD = {
    "AGENT": """<!channel> "é" & 'o' \\ {{.}} %s|#""",
    "TOOL": 'find "x"&y=<b>+日本',
    "OTEL_RESOURCE_ATTRIBUTES": "service.namespace=shop,deployment.environment.name=eu%20%26%20uk",
}


@pytest.fixture(scope="module", autouse=True)
def agents(layout, watchers, scraped):
    with ExitStack() as processes:

        def start(service, command, stdout=None, **variables):
            env = agent_environment(layout, service, **variables)
            return processes.enter_context(running(command, env, stdout=stdout))

        scripts = [start("scripts", workload("one_failure")) for _ in range(10)]
        for script in scripts:
            script.stdin.close()
        assert [script.wait() for script in scripts] == [0] * 10

        # Nothing looks at a burst until it is over, or the notification might tell of a part of it.
        port = free_port()
        for path, variables in {
            "otlp": {"OTEL_METRIC_EXPORT_INTERVAL": "120000"},
            "scrape": {"OTEL_EXPORTER_PROMETHEUS_PORT": str(port)},
        }.items():
            burst = start(f"first_burst-{path}", workload("first_burst"), PIPE, **variables)
            assert burst.stdout.readline() == b"over\n"
        scraped("first_burst-scrape", port)

        awkward = start("a/b & <c>", workload("awkward_names"), PIPE, **AWKWARD)
        trace_ids = [awkward.stdout.readline().decode().strip() for _ in range(6)]
        start("outside", workload("outside_any_run"))
        start("rarer", workload("rarer_signals"))
        start("healthy", [*DEMO, "--traffic"])
        start("waiting", workload("waits_for_a_person"))
        for incident in INCIDENTS:
            start(incident, [*DEMO, "--incident", incident])
        start("one_in_400-otlp", workload("one_in_400"))
        start("one_in_400-scrape", workload("one_in_400"), **scraped("one_in_400-scrape"))
        yield trace_ids


def notification(watcher, service):
    def arrived():
        assert watcher.alerts_for(service)
        return watcher.alerts_for(service)

    alerts = eventually(arrived)
    assert len({alert["labels"]["alertname"] for alert in alerts}) == 1, alerts
    assert not any("error expanding" in str(alert["annotations"]) for alert in alerts)
    return alerts[0]


def reached(watcher, expr, least):
    """Waits until `expr` was at `least` long enough ago for the alerts to have seen it."""

    def check():
        assert value(watcher.url, f"max_over_time(({expr})[1m:5s] offset 10s)") >= least

    eventually(check)


@pytest.mark.parametrize("path", PATHS)
def test_a_new_process_s_first_burst_notifies(watcher, path):
    alert = notification(watcher, f"first_burst-{path}")
    assert alert["labels"]["gen_ai_agent_name"] == "support"
    said = alert["annotations"]
    assert said["summary"] == "support: 100% of tool calls failed in 10 minutes (threshold 10%)."
    assert said["description"] == "Failures by tool: search TimeoutError (12)"


def traces_at(layout, link):
    found = drill.open_in_jaeger(layout.url("JAEGER_UI_PORT"), link)
    return {one["traceID"].zfill(32) for one in found}


def slack_message(watcher, service):
    def arrived():
        messages = [message for message in watcher.slack if f" in {service}" in message["title"]]
        assert messages
        return messages[0]

    return eventually(arrived)


def test_names_stay_text_in_a_slack_message_and_its_links_lead_to_the_failures(
    watcher, layout, agents
):
    message = slack_message(watcher, "shop/")
    title = "AgentToolFailureRateHigh in shop/a/b &amp; &lt;c&gt; (eu &amp; uk)"
    assert message["title"] == message["fallback"] == title
    summary, description, last = message["text"].strip().split("\n")
    assert not set("<>") & set(summary + description)
    assert html.unescape(summary).startswith(f"{AWKWARD['AGENT']}: 100% of tool calls failed")
    assert html.unescape(description).startswith(f"Failures by tool: {AWKWARD['TOOL']} Timeout")
    links = re.fullmatch(
        r"<([^|<> ]+)\|Traces> <([^|<> ]+)\|Dashboard> <([^|<> ]+)\|Runbook>", last
    )
    traces, dashboard, runbook = (link.replace("&amp;", "&") for link in links.groups())

    def all_found():
        assert traces_at(layout, traces) == set(agents)

    eventually(all_found)
    chosen = dict(parse_qsl(urlsplit(dashboard).query))
    assert int(chosen.pop("from")) < time.time() * 1000 < int(chosen.pop("to"))
    assert chosen == {
        "var-service": "shop/a/b & <c>",
        "var-environment": "eu & uk",
        "var-agent": AWKWARD["AGENT"],
    }
    assert runbook.startswith("http://localhost:3000/d/agent-otel-runbooks?viewPanel=1#")


def test_calls_outside_any_run_alert_under_their_service(watcher, layout):
    said = notification(watcher, "outside")["annotations"]
    assert said["summary"].startswith("outside: 100% of requests for embeddings failed")
    eventually(lambda: traces_at(layout, said["traces_url"]))


def test_ten_run_once_scripts_notify_and_each_counts_once(watcher):
    assert notification(watcher, "scripts")["labels"]["alertname"] == "AgentToolFailureRateHigh"
    reached(watcher, counted("scripts", "tool_failures"), 10)
    assert value(watcher.url, counted("scripts", "tool_failures")) == 10


@pytest.mark.parametrize("path", PATHS)
def test_one_failure_in_400_calls_is_quiet(watcher, path):
    service = f"one_in_400-{path}"
    reached(watcher, counted(service, "tool_calls"), 400)
    assert value(watcher.url, counted(service, "tool_failures")) == 1
    watcher.assert_never_alerted(service)


@pytest.mark.parametrize("incident", INCIDENTS)
def test_each_incident_notifies_with_its_own_alert_and_no_other(watcher, incident):
    labels = notification(watcher, incident)["labels"]
    assert labels["alertname"] == drill.CAUSES[incident].alert
    if incident != "dropped-telemetry":  # a process drops, not an agent
        assert labels["gen_ai_agent_name"] == "support"
    assert labels.get("unit") == {"spend": "usd", "unpriced-spend": "tokens"}.get(incident)


@pytest.mark.parametrize("incident", INCIDENTS)
def test_each_incident_s_page_leads_to_its_cause_and_shows_no_content(watcher, layout, incident):
    cause, page = drill.CAUSES[incident], slack_message(watcher, incident)
    assert cause.page_says in page["text"].partition("<")[0]

    def followed():
        link = drill.link(page["text"], "Traces")
        traces = drill.open_in_jaeger(layout.url("JAEGER_UI_PORT"), link)
        for one in traces:
            drill.assert_shows(one, cause)
        return traces

    traces = eventually(followed)
    series = get(f"{watcher.url}/api/v1/series", **{"match[]": f'{{job="{incident}"}}'})["data"]
    assert {labels.get("tenant") for labels in series} >= {"acme", "globex"}
    assert not drill.CONTENT.findall(str([page, watcher.alerts_for(incident), series, traces]))


def test_waiting_for_a_person_is_no_stall(watcher):
    age = 'time() - agent_otel_start_time_seconds{job="waiting", gen_ai_agent_name="support"}'
    reached(watcher, age, STALLED_SECONDS + 20)
    assert value(watcher.url, 'last_over_time(agent_otel_runs_active{job="waiting"}[5m])') == 1
    watcher.assert_never_alerted("waiting")


def test_healthy_traffic_is_quiet_although_it_has_some_of_every_failure(watcher):
    for kind in ("run_failures", "tool_failures", "model_errors", "plan_rejections"):
        reached(watcher, counted("healthy", kind), 1)
    watcher.assert_never_alerted("healthy")


def test_the_collector_s_own_metrics_are_scraped(watcher):
    for name in ("receiver_accepted_spans", "receiver_accepted_log_records", "exporter_sent_spans"):
        reached(watcher, f'sum(otelcol_{name}{{job="otel-collector"}})', 1)
    assert watcher.alerts_for("otel-collector") == []


def panel_values(watcher, target, service):
    expr, now = fill_in(target["expr"], service), time.time()
    if target["instant"]:
        return [float(result["value"][1]) for result in query(watcher.url, expr)]
    url = f"{watcher.url}/api/v1/query_range"
    answer = get(url, query=expr, start=now - 5 * STEP_SECONDS, end=now, step=STEP_SECONDS)
    return [float(point) for result in answer["data"]["result"] for _, point in result["values"]]


def figures():
    return {name: target for name, target in targets().items() if not target.get("exemplar")}


def test_every_panel_shows_something_above_zero(watcher):
    def none_is_blank():
        values = {name: panel_values(watcher, target, ".*") for name, target in figures().items()}
        assert [name for name in values if not any(point > 0 for point in values[name])] == []

    eventually(none_is_blank)


def test_each_query_in_the_manual_gives_a_figure(watcher):
    queries = (ROOT / "docs/stack.md").read_text().split("```promql\n")[1].split("\n```")[0]
    for expr in queries.splitlines():
        reached(watcher, f"max({expr})", 0.01)


def test_with_nothing_to_report_panels_read_zero_except_percentiles_and_scores(watcher):
    for name, target in figures().items():
        expected = set() if re.search("histogram_quantile|score", target["expr"]) else {0}
        if "agent_otel:addresses" in target["expr"]:
            expected = {1}
        assert set(panel_values(watcher, target, "no-such-service")) == expected, name


def test_each_graph_s_exemplars_open_a_trace_in_jaeger(layout, tmp_path):
    own = Layout(tmp_path, layout.ports | {"PROMETHEUS_PORT": free_port()})
    with own.prometheus("--enable-feature=exemplar-storage") as prometheus:

        def resolves(expr):
            url, now = f"{prometheus.url}/api/v1/query_exemplars", time.time()
            found = get(url, query=fill_in(expr, "healthy|rarer"), start=now - 600, end=now)["data"]
            assert found
            exemplar = found[0]["exemplars"][0]["labels"]
            spans = trace(layout.url("JAEGER_UI_PORT"), exemplar["trace_id"])
            assert exemplar["span_id"] in {span["spanId"] for span in spans}

        graphs = [target["expr"] for target in targets().values() if target.get("exemplar")]
        assert len(graphs) == 6
        for expr in graphs:
            eventually(lambda expr=expr: resolves(expr))
