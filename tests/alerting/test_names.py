"""The rules and dashboards ask only for what the catalog declares."""

import json
import re

import pytest
import yaml

from agent_otel import ConfigError
from agent_otel.core.outcomes import OUTCOMES
from agent_otel.telemetry.catalog import METRICS
from agent_otel.telemetry.settings import label_names
from stack.rules.queries import COLLECTOR
from tests.alerting.grafana import ALL_FILES, ROOT, fill_in, targets

GROUPS = yaml.safe_load((ROOT / "alerts/rules.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
ALERTS = [rule for rule in RULES if "alert" in rule]
TARGET_LABELS = {"job", "instance", "deployment_environment_name", "service_name", "__name__"}
TARGET_LABELS |= {*COLLECTOR.split(", "), "agent_otel_merged"}
MADE = {"of", "started", "threshold"}
# Release 0.1.0's rules recorded these, and an upgraded Prometheus still holds them.
OLD_LABEL, OLD_KIND = "model", "start"


def known_series():
    known = {
        "ALERTS": {"alertname", "alertstate", "severity", "gen_ai_agent_name"},
        "up": set(),
        "otelcol_exporter_send_failed_spans": {"exporter"},
        "otelcol_exporter_sent_spans": {"exporter"},
        "otelcol_exporter_queue_size": {"exporter", "data_type"},
    }
    for metric in METRICS:
        name, labels = metric.prometheus_name, set(metric.prometheus_labels)
        if metric.kind == "histogram":
            known |= {f"{name}_count": labels, f"{name}_sum": labels}
            known[f"{name}_bucket"] = known[f"exemplars_{name}_bucket"] = labels | {"le"}
        else:
            known[name] = labels
    return known


def names_in(query):
    """The metrics that a query selects, with the labels it matches on, and those it groups by."""
    query = re.sub(r'#.*|"[^"]*"|\[\w+\]', "", query)
    query = re.sub(r"(?<!\w){__name__[^}]*}", "", query)
    clause = r"\b(?:by|without|on|ignoring|group_left) ?\(([^)]*)\)"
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


def with_recorded_series():
    known = known_series()
    for rule in RULES:
        # A rule may read its own earlier results.
        known.setdefault(rule.get("record"), set())
        # The first rule selects by pattern, and thresholds take their labels from the user.
        labels = check(rule["expr"], known, MADE | {"gen_ai_agent_name", "gen_ai_evaluation_name"})
        templates = " ".join(rule.get("annotations", {}).values())
        assert set(re.findall(r"agent_otel[:_][\w:]+", templates)) <= set(known)
        if rule.get("record") == "agent_otel:merged":  # It selects by pattern.
            labels = labels.union(*known_series().values())
        if rule.get("record") == "agent_otel:new":
            labels.add(OLD_LABEL)
        known[rule.get("record")] |= labels
    return known


def test_rules_and_panels_query_only_declared_metrics_and_what_earlier_rules_record():
    known = with_recorded_series()
    assert targets()
    for target in targets().values():
        labels = check(fill_in(target["expr"], label="job"), known) | TARGET_LABELS
        assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= labels


def test_label_values_in_queries_exist():
    text = (ROOT / "alerts/rules.yml").read_text()
    made = set(re.findall(r'"of", "(\w+)"', text)) | set(re.findall(r" of: (\w+)", text))
    text += " ".join(target["expr"] for target in targets().values())
    asked = {name for names in re.findall(r"\bof=~?.([\w|]+)", text) for name in names.split("|")}
    # In agent_otel:merged, `of` is a series' name.
    assert asked - {*known_series(), OLD_KIND} == made
    assert set(re.findall(r'outcome="(\w+)"', text)) <= set(OUTCOMES)


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_each_alert_has_a_severity_numbers_a_unit_test_and_a_runbook(rule):
    assert rule["labels"]["severity"] in {"warning", "critical"}
    assert "$value" in rule["annotations"]["summary"]
    assert f"alertname: {rule['alert']}\n" in (ROOT / "alerts/rules_test.yml").read_text()
    assert {"traces_url", "dashboard_url", "runbook_url"} <= set(rule["annotations"])
    boards = [json.loads(file.read_text()) for file in ALL_FILES]
    boards = {board["uid"]: board for board in boards}
    assert re.search(r"/d/([\w-]+)", rule["annotations"]["dashboard_url"])[1] in boards
    number, anchor = rule["annotations"]["runbook_url"].split("?viewPanel=")[1].split("#")
    assert anchor == rule["alert"].lower()
    (panel,) = (p for p in boards["agent-otel-runbooks"]["panels"] if p["id"] == int(number))
    assert panel["title"] == rule["alert"]
    assert "\n1. Open **Traces**" in panel["options"]["content"]


def test_addresses_are_set_in_one_rule():
    assert [rule["record"] for rule in RULES if "://" in str(rule)] == ["agent_otel:addresses"]


@pytest.mark.parametrize("label", [*COLLECTOR.split(", "), "of", "started", "agent_otel_merged"])
def test_a_user_cannot_take_a_label_that_the_rules_give_a_meaning(label):
    with pytest.raises(ConfigError, match="in use already"):
        label_names("labels", [label])
