"""Thresholds, schedules and labels that differ from agent to agent, under promtool."""

from dashboards.generate import AGENT
from tests.alerting.grafana import fill_in, targets

MINUTE, HOUR = 60, 3600


def series(name, values, agent="a", **labels):
    labels = {"job": "app", "instance": "1", AGENT: agent} | labels
    pairs = ", ".join(f'{key}="{value}"' for key, value in labels.items())
    return {"series": f"{name}{{{pairs}}}", "values": values}


def threshold(name, value, agent="", job="", **labels):
    name = f"agent_otel:threshold:{name}"
    return series(name, f"{value}x200", agent, job=job, instance="", **labels)


def runs(agent, ok, failed, **labels):
    return [
        series("agent_otel_runs_total", ok, agent, outcome="ok", **labels),
        series("agent_otel_runs_total", failed, agent, outcome="error", **labels),
    ]


def ever(alert, *agents):
    """That the alert has been raised, if only as pending, for exactly these agents."""
    query = f'group by ({AGENT}) (last_over_time(ALERTS{{alertname="{alert}"}}[1d]))'
    return {query: {f'{{{AGENT}="{agent}"}}': 1 for agent in agents}}


def test_the_closest_threshold_applies_and_the_default_goes_on_for_the_rest(expect):
    def spends(dollars, agent, **labels):
        return series("agent_otel_cost_usd_total", f"0 {dollars}x5", agent, **labels)

    staging = {"deployment_environment_name": "staging"}
    history = [
        spends(20, "default"),
        *(spends(20, "raised"), threshold("spend_usd", 50, "raised")),
        *(spends(2, "lowered"), threshold("spend_usd", 1, "lowered")),
        *(spends(20, "elsewhere"), threshold("spend_usd", 50, "elsewhere", job="other")),
        *(spends(20, "staged", **staging), threshold("spend_usd", 99, **staging)),
        *(spends(5, "named", **staging), threshold("spend_usd", 4, "named")),
    ]
    expected = ever("AgentSpendHigh", "default", "lowered", "elsewhere", "named")
    expect({"thresholds": history}, expected, 3 * MINUTE, MINUTE)


def test_environments_alert_apart(expect):
    history = [
        *runs("a", "0x9", "0 5x8", deployment_environment_name="staging"),
        *runs("a", "0+500x9", "0x9", deployment_environment_name="live", instance="2"),
    ]
    firing = 'group by (deployment_environment_name) (ALERTS{alertstate="firing"})'
    expected = {firing: {'{deployment_environment_name="staging"}': 1}}
    expect({"environments": history}, expected, 5 * MINUTE, MINUTE)


def test_an_agent_alerts_when_its_only_recent_runs_failed(expect):
    history = [
        *runs("nightly", "_x9 0x3", "_x9 1x3"),
        *runs("retried", "_x9 0 0 1x3", "_x9 1x5"),
        *runs("one among many", "0+5x80", "0x9 1x70"),
        *runs("deployed", "0+5x9 stale", "0x9 stale"),
        *runs("deployed", "_x11 0x70", "_x11 1x70", instance="2"),
        *runs("after a lull", "0 50x80", "0x70 1x10"),
        *runs("twice after a lull", "0 50x80", "0x65 1x4 2x10"),
        *runs("told already", "0x80", "0 5x80"),
    ]
    # An hour after the last success, one failure is still too few for a busy agent.
    expected = ever("AgentOnlyRunsFailed", "nightly", "twice after a lull")
    expect({"rare": history}, expected, 80 * MINUTE, MINUTE)


def test_only_an_agent_that_should_have_run_is_overdue(expect):
    history = [
        *runs("stopped", "0 1x3", "0x4"),
        *runs("regular", "0+1x30", "0x30"),
        *runs("not asked", "0 1x3", "0x4"),
        *(threshold("seconds_between_runs", 900, name) for name in ("stopped", "regular", "never")),
        threshold("seconds_between_runs", HOUR, "not yet"),
    ]
    expect({"overdue": history}, ever("AgentRunOverdue", "stopped", "never"), 20 * MINUTE, MINUTE)


def test_a_low_mean_score_alerts_only_where_it_was_asked_for(expect):
    def scored(agent, count, positive, negative=None):
        totals = {"scores": count, "score_positive": positive, "score_negative": negative}
        return [
            series(f"agent_otel_{name}_total", f"0 {total}x5", agent, gen_ai_evaluation_name="s")
            for name, total in totals.items()
            if total
        ]

    history = [
        *scored("low", 10, 4),
        *scored("good", 10, 9),
        *scored("negative", 10, 9, 5),
        *scored("all zero", 10, 0),
        *scored("too few", 4, 0),
        *scored("not asked", 10, 1),
        *scored("another score", 10, 1),
        threshold("min_score", 0.5, "another score", gen_ai_evaluation_name="other"),
        threshold("min_score", 0.5, "low", gen_ai_evaluation_name="s"),
        *(threshold("min_score", 0.5, a) for a in ("good", "negative", "all zero", "too few")),
    ]
    expected = ever("AgentScoreLow", "low", "negative", "all zero")
    mean = fill_in(targets()["overview/Mean score/A"]["expr"], agent="negative")
    expected[f"sum({mean.replace('[60s]', '[1h]')})"] = {"{}": 0.4}
    expect({"scores": history}, expected, 4 * MINUTE, MINUTE)


def test_the_user_s_labels_split_the_figures_and_leave_the_totals_right(expect):
    def spends(dollars, **labels):
        return series("agent_otel_cost_usd_total", f"0 {dollars}x5", **labels)

    history = [
        *(spends(6, tenant="acme", prompt="v6"), spends(3, tenant="acme", prompt="v7"), spends(2)),
        *runs("a", "0 6x5", "0 2x5", prompt="v7", tenant="acme"),
        series("agent_otel_runs_total", "0 9x5", outcome="ok", prompt="v6"),
    ]

    def panel(name, label):
        return fill_in(targets()[f"{name}/A"]["expr"], label=label)

    expected = ever("AgentSpendHigh", "a") | {
        panel("overview/Spend", ""): {"{}": 11},
        panel("by-label/Spend", "tenant"): {'{tenant="acme"}': 9, "{}": 2},
        panel("by-label/Spend", ""): {"{}": 11},
        panel("by-label/Failed runs", "prompt"): {'{prompt="v6"}': 0, '{prompt="v7"}': 0.25},
    }
    expect({"labels": history}, expected, 3 * MINUTE, MINUTE)


def test_a_stall_is_one_alert_while_the_worst_call_changes(expect):
    call = "agent_otel_stalled_call_seconds"
    history = [
        series("agent_otel_run_stalled_seconds", "400x9"),
        series(call, "400x2 0 stale", trace_id="a1"),
        series(call, "350x9", trace_id="b2"),
    ]
    expected = {"count(count_over_time(ALERTS[1h]))": {"{}": 1}}
    expect({"stalls": history}, expected, 6 * MINUTE, MINUTE)


def test_a_queue_that_moves_and_a_single_refusal_are_no_outage(expect):
    def collector(name, values, **labels):
        return series(f"otelcol_exporter_{name}", values, "", job="otel-collector", **labels)

    histories = {
        "busy": [
            collector("queue_size", "500x12", data_type="traces"),
            collector("sent_spans", "0+9x12"),
        ],
        "refused once": [collector("send_failed_spans", "_ 9x12"), collector("sent_spans", "9x12")],
    }
    firing = 'last_over_time(ALERTS{alertname="AgentTracesNotStored", alertstate="firing"}[1h])'
    expect(histories, {firing: {}}, 12 * MINUTE, MINUTE)


def test_a_jaeger_that_refuses_everything_and_a_collector_that_is_gone_alert(expect):
    collector = {"agent": "", "job": "otel-collector"}
    history = [
        series("otelcol_exporter_send_failed_spans", "0+9x9", **collector),
        series("otelcol_exporter_sent_spans", "9x9", **collector),
        series("up", "1 stale", **collector),
    ]
    firing = 'group by (alertname) (ALERTS{alertstate="firing", signal=""})'
    names = {'{alertname="AgentTracesNotStored"}': 1, '{alertname="AgentCollectorDown"}': 1}
    expect({"outage": history}, {firing: names}, 8 * MINUTE, MINUTE)
