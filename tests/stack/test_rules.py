"""The shipped rules and dashboard queries under promtool, on both releases and by both paths."""

import random

import pytest

from dashboards import promql
from stack.native import ROOT
from tests.alerting.grafana import fill_in
from tests.stack.fleet import AGENT, END, MINUTE, Process, input_series

RATIO_ALERTS = [
    "AgentToolFailureRateHigh",
    "AgentPlanRejectionRateHigh",
    "AgentRunFailureRateHigh",
    "AgentModelErrorRateHigh",
]
LONG = 30 * MINUTE
LONG_AGO = -7200
GAP = range(2 * MINUTE, 17 * MINUTE)


def by_paths(processes, paths=("scrape", "collector"), **options):
    return {path: input_series(processes, path, LONG, **options) for path in paths}


def counted(failures):
    return {
        'sum(sum_over_time(agent_otel:new{of="tool_failures"}[1h])) or vector(0)': {"{}": failures}
    }


def fired_and_recovered(failures, *also):
    ever = 'group by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1h]))'
    names = {f'{{alertname="{name}"}}': 1 for name in (*RATIO_ALERTS, *also)}
    return {ever: names, "ALERTS": {}} | counted(failures)


def quiet(failures=0):
    return {"last_over_time(ALERTS[1h])": {}} | counted(failures)


def steady(start=0):
    return list(range(start + 1, END, 5))


def old_failures(instance="1", **options):
    return Process(instance, LONG_AGO, failures=[LONG_AGO + 1] * 500, **options)


def test_configuration_is_valid(promtool):
    promtool("check", "config", ROOT / "alerts/prometheus.yml")


def test_each_alert_is_quiet_then_fires_then_recovers(promtool):
    promtool("test", "rules", ROOT / "alerts/rules_test.yml")


@pytest.mark.parametrize("reports_start", [True, False])
def test_a_new_process_whose_first_calls_all_fail_alerts(expect, reports_start):
    process = Process("1", 100, failures=[101] * 12, reports_start=reports_start)
    expect(by_paths([process]), fired_and_recovered(12))


def test_a_process_seen_by_a_single_scrape_alerts(expect):
    expect(by_paths([Process("1", 100, 110, failures=[101] * 12)]), fired_and_recovered(12))


def test_an_old_process_s_first_failures_alert_just_after_prometheus_starts(expect):
    expect(by_paths([Process("1", LONG_AGO, failures=[40] * 12)]), fired_and_recovered(12))


@pytest.mark.parametrize("apart", [1, 90])
def test_ten_run_once_scripts_that_each_fail_once_alert(expect, apart):
    starts = range(100, 100 + 10 * apart, apart)
    scripts = [Process(str(at), at, at + 1, failures=[at + 1]) for at in starts]
    # Far apart, the first failures are for a while too few for a ratio.
    also = ["AgentOnlyRunsFailed"] if apart > 1 else []
    expect(by_paths(scripts, ["collector"]), fired_and_recovered(10, *also), LONG)


def test_a_crash_loop_that_always_reports_the_same_total_alerts(expect):
    lives = [Process("1", at, at + 30, failures=[at + 1] * 2) for at in range(100, 400, 30)]
    expect(by_paths(lives, ["scrape"]), fired_and_recovered(20))


def test_failures_just_after_a_gap_alert_and_old_ones_are_not_added(expect):
    process = old_failures()
    process.failures += [GAP.stop + 40] * 12
    expect(by_paths([process], gap=GAP), fired_and_recovered(12), LONG)


def test_one_failure_in_400_calls_is_quiet_even_when_it_is_the_first(expect):
    process = Process("1", 100, failures=[101], successes=list(range(200, 599)))
    expect(by_paths([process]), quiet(1))


def test_a_steady_low_failure_rate_is_quiet(expect):
    process = Process("1", 0, successes=steady() * 4, failures=list(range(50, END - 100, 20)))
    expect(by_paths([process]), quiet(len(process.failures)))


def test_old_failures_are_quiet_when_prometheus_first_sees_them(expect):
    expect(by_paths([old_failures()]), quiet())


@pytest.mark.parametrize("marks_stale", [True, False])
@pytest.mark.parametrize("gap", [range(300, 345), range(300, 720), GAP], ids=["45s", "7m", "15m"])
def test_a_gap_over_old_failures_is_quiet(expect, gap, marks_stale):
    expect(by_paths([old_failures()], gap=gap, marks_stale=marks_stale), quiet())


def test_a_first_scrape_that_lacks_the_start_time_is_not_counted_twice(expect):
    process = Process("1", 100, successes=[101], failures=[101] * 4, torn=range(121))
    expect(by_paths([process], ["collector"]), quiet(4))


def test_a_restarted_collector_that_lacks_an_old_process_s_start_time_is_quiet(expect):
    process = old_failures(torn=range(345, 346))
    expect(by_paths([process], ["collector"], gap=range(300, 345)), quiet())


def test_a_restart_after_old_failures_is_quiet(expect):
    after = Process("1", 610, successes=steady(610), failures=[900])
    expect(by_paths([old_failures(end=600), after], ["scrape"]), quiet(1))


def test_a_redeploy_after_old_failures_is_quiet(expect):
    old = [old_failures(f"old{n}", end=600 + n * 20) for n in range(3)]
    new = [Process(f"new{n}", 590 + n * 20, successes=steady(640)) for n in range(3)]
    expect(by_paths(old + new), quiet())


@pytest.mark.parametrize(("before", "after", "lost"), [("_", 900, 900), (7, 907, 907), (7, 7, 7)])
def test_spans_dropped_during_a_long_outage_count_when_it_ends(expect, before, after, lost):
    process = 'job="app", instance="1"'
    history = [
        {"series": f"agent_otel_start_time_seconds{{{process}}}", "values": "-7200 _x70 -7200x20"},
        {
            "series": f'agent_otel_telemetry_dropped_total{{{process}, signal="traces"}}',
            "values": f"{before} stale _x69 {after}x20",
        },
    ]
    firing = {} if before == after else {'{alertname="AgentTelemetryDropped"}': 1}
    total = 'sum(sum_over_time(agent_otel:new{of="dropped"}[1h]))'
    expect({"outage": history}, {"group by (alertname) (ALERTS)": firing, total: {"{}": lost}})


@pytest.mark.parametrize("seed", range(2))
def test_rules_and_dashboards_count_a_churning_fleet_exactly(expect, seed):
    rng = random.Random(seed)
    fleet = []
    for number in range(15):
        start = rng.randrange(END - 500)
        end = start + rng.choice([1, 10, 40, 400])
        failures = [rng.randint(start, end) for _ in range(rng.randrange(9))]
        fleet.append(Process(str(number), start, end, failures=failures))
    truth = sum(len(process.failures) for process in fleet)

    counter = promql.new("tool_failures")
    figure = fill_in(promql.count(counter, promql.RANGE), seconds=END)
    bars = fill_in(promql.count(counter, promql.STEP), seconds=END)
    # Prometheus 2 counts a sample on the border twice. Real evaluations are not on round times.
    bars = bars.replace("[60s]", "[60s] offset 1ms")
    expected = {figure: {"{}": truth}, f"sum_over_time(({bars})[1h:1m])": {"{}": truth}}
    expect(by_paths(fleet, ["collector"]), counted(truth) | expected)


def test_dashboards_leave_out_what_happened_before_the_chosen_range(expect):
    process = old_failures()
    process.failures += [GAP.stop + 100] * 3
    query = promql.count(promql.new("tool_failures"), promql.RANGE)
    # From after the gap, from before it, and from before the first scrape.
    queries = [fill_in(query, seconds=span) for span in (END - GAP.stop - 30, END - 60, END + 60)]
    expect(by_paths([process], gap=GAP), {query: {"{}": 3} for query in queries})


def through(label, process, name, lag=0, gap=range(0)):
    """The process's series as one Collector holds them, `lag` scrapes behind."""
    return [
        {
            "series": one["series"].replace("{", f'{{{label}="{name}", '),
            "values": "_ " * lag + one["values"],
        }
        for one in input_series([process], "collector", END, gap=gap)
    ]


def test_a_process_seen_through_two_collectors_counts_once(expect):
    process = old_failures(successes=steady())
    process.failures += [200, 400, 500, 900]
    histories = {
        "replaced": through("pod", process, "a", gap=range(600, LONG))
        + through("pod", process, "b", gap=range(300)),
        "the one ahead dies": through("collector", process, "a", gap=range(540, LONG))
        + through("collector", process, "b", lag=6),
    }
    by_label = 'sum(sum_over_time(agent_otel:new:by_label{of="tool_failures"}[1h]))'
    expect(histories, quiet(4) | {by_label: {"{}": 4}})


def test_two_collectors_that_write_the_same_series_raise_no_false_page(expect):
    process = 'job="app", instance="1"'
    history = [
        {"series": f"agent_otel_start_time_seconds{{{process}}}", "values": "-7200x80"},
        {"series": f"agent_otel_cost_usd_total{{{process}}}", "values": "400 " + "401 400 " * 40},
    ]
    spent = 'sum(sum_over_time(agent_otel:new{of="usd"}[1h]))'
    expect({"interleaved": history}, {spent: {"{}": 1}, "last_over_time(ALERTS[1h])": {}})


def test_what_the_first_release_s_rules_recorded_raises_no_alert_after_an_upgrade(expect):
    def one(name, values, *labels):
        return {"series": f"{name}{{{', '.join([AGENT, *labels])}}}", "values": values}

    # Prometheus restarts at 240 s, which marks nothing stale. The process began at 10 s, and the
    # new Collector adds its environment.
    process, environment = 'instance="1"', 'deployment_environment_name="live"'
    history = [
        one("agent_otel:total", "10x15", process, 'of="start"'),
        one("agent_otel:new", "0 6 0x13", 'of="usd"', 'model="m"'),
        one("agent_otel:recent", "0 6x14", 'of="usd"', 'model="m"'),
        one("agent_otel:new", "0 1 0x13", 'of="run_failures"'),
        one("agent_otel_start_time_seconds", "_x16 10x9", process, environment),
        one("agent_otel_cost_usd_total", "_x16 6x3 7x5", process, environment),
        one("agent_otel_telemetry_dropped_total", "_x16 9x9", process, environment),
    ]
    spent = 'sum(agent_otel:recent{of="usd"})'
    expect({"upgrade": history}, {spent: {"{}": 7}, "last_over_time(ALERTS[1h])": {}}, end=360)
