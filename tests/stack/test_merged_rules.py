"""The shipped rules under promtool, on totals that Collectors have merged from deltas."""

import re

import yaml

from stack.native import ROOT

MERGED = 'agent_otel_merged="true", instance="c"'
TOTAL = re.compile(r"(agent_otel|gen_ai)_\w+_(total|count|bucket)\{")


def test_each_alert_on_counts_fires_as_it_does_for_cumulative_totals(promtool, tmp_path):
    file = yaml.safe_load((ROOT / "alerts/rules_test.yml").read_text())
    file["rule_files"] = [str(ROOT / "alerts/rules.yml")]
    cases, file["tests"] = file["tests"], []
    for case in cases:
        # Lost exports alert only as deltas, and have a case of their own.
        series = [one for one in case["input_series"] if 'signal="metrics"' not in one["series"]]
        if totals := [one for one in series if TOTAL.match(one["series"])]:
            for one in totals:
                one["series"] = re.sub(r'instance="\d"', MERGED, one["series"])
            checks = [check for check in case["alert_rule_test"] if check["eval_time"] != "25m"]
            series.append(up("1x15"))
            file["tests"].append(case | {"input_series": series, "alert_rule_test": checks})
    assert len(file["tests"]) >= 12
    (tmp_path / "test.yml").write_text(yaml.safe_dump(file))
    promtool("test", "rules", tmp_path / "test.yml")


def up(values, labels='instance="c"'):
    return {"series": f'up{{job="agents", {labels}}}', "values": values}


def usd(values, labels=""):
    where = MERGED if "instance" not in labels else 'agent_otel_merged="true"'
    series = f'agent_otel_cost_usd_total{{job="app", {where}, {labels}}}'
    return {"series": series, "values": values}


def test_three_dollars_count_once_and_old_ones_never(expect):
    always = up("1x8")
    histories = {
        "Prometheus is new": [always, usd("250 251 253x6")],
        "a first event": [always, usd("_ _ 3x6")],
        "expired, and back as high": [always, usd("2 2 stale 3x5")],
        "one label expires as another rises": [
            always,
            usd("250 250 stale", 'tenant="a"'),
            usd("250 250 253x6", 'tenant="b"'),
        ],
        "failed scrapes": [up("1 1 0 0 1x4"), usd("250 250 stale _ 253x4")],
        "born during failed scrapes": [up("1 1 0 0 1x4"), usd("_x4 3x4")],
        "restarted": [up("1 1 0 0 1x4"), usd("250 250 stale _ 3x4")],
        "restarted between scrapes": [always, usd("250 250 3x6")],
        "first reached late": [up("0 0 0 1x5"), usd("_x3 250 253x4")],
        "relabelled": [
            up("1 1 1 stale"),
            up("_ _ 1x6", 'instance="c", zone="z"'),
            usd("250 250 250 stale"),
            usd("_ _ 250 250 253x4", 'zone="z"'),
        ],
        "two Collectors": [
            always,
            up("1x8", 'instance="d"'),
            usd("250 251x7"),
            usd("250 252x7", 'instance="d"'),
        ],
        "two Collectors at one address": [
            always,
            usd("250 stale 251 stale 251 stale", 'collector="a"'),
            usd("_ 400 stale 402 stale 402x3", 'collector="b"'),
        ],
        "a cumulative process beside them": [
            always,
            usd("250 251x7"),
            {"series": 'agent_otel_cost_usd_total{job="app", instance="1"}', "values": "0 2x7"},
        ],
    }
    spent = {
        f'sum(sum_over_time({record}{{of="usd"}}[1h]))': {"{}": 3}
        for record in ("agent_otel:new", "agent_otel:new:by_label")
    }
    expect(histories, spent | {"last_over_time(ALERTS[1h])": {}}, end=120)


def test_old_dollars_stay_out_after_a_long_gap(expect):
    history = [up("1 1 0x23 1x3"), usd("250 250 stale _x23 290 293x2")]
    spent = 'sum(sum_over_time(agent_otel:new{of="usd"}[1h]))'
    expect({"gap": history}, {spent: {"{}": 3}}, end=28 * 15)
