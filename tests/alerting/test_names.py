"""The rules and dashboards ask only for what the catalog declares."""

import re

import pytest
import yaml

from agent_otel.core.outcomes import OUTCOMES
from agent_otel.telemetry.catalog import METRICS
from tests.alerting.grafana import ROOT, fill_in, targets

RULES = yaml.safe_load((ROOT / "alerts/rules.yml").read_text())["groups"][0]["rules"]
ALERTS = [rule for rule in RULES if "alert" in rule]
TARGET_LABELS = {"job", "instance"}


def known_series():
    known = {
        "ALERTS": {"alertname", "alertstate", "severity", "gen_ai_agent_name"},
        "up": set(),
        "otelcol_exporter_send_failed_spans": set(),
    }
    for metric in METRICS:
        name, labels = metric.prometheus_name, set(metric.prometheus_labels)
        if metric.kind == "histogram":
            known |= {f"{name}_count": labels, f"{name}_sum": labels}
            known[f"{name}_bucket"] = labels | {"le"}
        else:
            known[name] = labels
    return known


def names_in(query):
    """The metrics that a query selects, with the labels it matches on, and those it groups by."""
    query = re.sub(r'#.*|"[^"]*"|\[\w+\]', "", query)
    clause = r"\b(?:by|without|on|ignoring|group_left) \(([^)]*)\)"
    grouped = set(re.findall(r"\w+", " ".join(re.findall(clause, query))))
    query = re.sub(clause, "(", query)
    query = re.sub(r"\b(?:or|and|unless|offset)\b|\w+ ?\(", " ", query)
    selectors = re.findall(r"\b([A-Za-z][\w:]*)(\{[^}]*\})?", query)
    return [(name, set(re.findall(r"\w+", labels))) for name, labels in selectors], grouped


def check(query, known, made=frozenset()):
    """Fails on an unknown name, and returns the labels that the query's series can have."""
    selectors, grouped = names_in(query)
    available = set(made)
    for name, matched in selectors:
        assert name in known
        assert matched <= known[name] | TARGET_LABELS, name
        available |= known[name]
    assert grouped <= available | TARGET_LABELS
    return available


@pytest.mark.parametrize(
    "query",
    [
        "sum by (job) (agent_otel_run_total)",
        'agent_otel_runs_total{error_type!=""}',
        "sum by (outcome) (rate(agent_otel_plans_total[5m]))",
    ],
)
def test_the_check_catches_a_wrong_name(query):
    with pytest.raises(AssertionError):
        check(query, known_series())


def test_panels_query_only_declared_metrics_and_labels():
    assert targets()
    for target in targets().values():
        labels = check(fill_in(target["expr"]), known_series()) | TARGET_LABELS
        assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= labels


def test_rules_query_only_declared_metrics_and_what_earlier_rules_record():
    known = known_series()
    for rule in RULES:
        labels = check(rule["expr"], known, made={"of", "model", "started"})
        templates = " ".join(rule.get("annotations", {}).values())
        assert set(re.findall(r"agent_otel:[\w:]+", templates)) <= set(known)
        assert set(re.findall(r"\$labels\.(\w+)", templates)) <= labels | TARGET_LABELS
        known[rule.get("record")] = labels


def test_label_values_in_queries_exist():
    text = (ROOT / "alerts/rules.yml").read_text()
    asked = {name for names in re.findall(r"\bof!?=~?.([\w|]+)", text) for name in names.split("|")}
    assert asked == set(re.findall(r'"of", "(\w+)"', text))
    text += " ".join(target["expr"] for target in targets().values())
    assert set(re.findall(r'outcome="(\w+)"', text)) <= set(OUTCOMES)


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_each_alert_has_a_severity_numbers_a_unit_test_and_a_runbook(rule):
    assert rule["labels"]["severity"] in {"warning", "critical"}
    assert "$value" in rule["annotations"]["summary"]
    assert f"alertname: {rule['alert']}\n" in (ROOT / "alerts/rules_test.yml").read_text()
    page, anchor = rule["annotations"]["runbook_url"].split("#")
    assert anchor == rule["alert"].lower()
    assert f"\n## {rule['alert']}\n" in (ROOT / page).read_text()
