import json
import re
from itertools import combinations

import pytest

from dashboards.generate import render
from stack import rules
from tests.alerting.grafana import ALL_FILES, FILES, ROOT, targets


def test_committed_json_is_what_make_dashboards_writes():
    assert {file.name: file.read_text() for file in ALL_FILES} == render()


def test_committed_rules_are_what_make_dashboards_writes():
    assert (ROOT / "alerts/rules.yml").read_text() == rules.render()


def test_queries_are_short_and_read_recorded_series():
    for name, target in targets().items():
        assert len(target["expr"]) <= 500, name
        raw = re.findall(r"\b(?:agent_otel|gen_ai)_\w+{", target["expr"])
        assert bool(raw) == bool(target.get("exemplar")), name


@pytest.fixture(params=FILES, ids=lambda file: file.stem)
def dashboard(request):
    return json.loads(request.param.read_text())


def test_every_query_follows_the_data_source_environment_service_and_agent_chosen(dashboard):
    variables = [variable["name"] for variable in dashboard["templating"]["list"]]
    assert variables[:4] == ["datasource", "environment", "service", "agent"]
    for panel in dashboard["panels"][1:]:
        for target in panel["targets"]:
            assert target["datasource"]["uid"] == panel["datasource"]["uid"] == "${datasource}"
            for selector in re.findall(r"{[^}]*}", target["expr"]):
                assert 'job=~"$service"' in selector
                assert 'deployment_environment_name=~"$environment"' in selector
                assert 'gen_ai_agent_name=~"$agent"' in selector


def test_the_first_panel_says_when_the_rules_are_missing(dashboard):
    notice = dashboard["panels"][0]
    assert notice["targets"][0]["expr"] == "group(agent_otel:addresses)\nor on () vector(0)"
    (mapping,) = notice["fieldConfig"]["defaults"]["mappings"]
    assert "rules are missing" in mapping["options"]["0"]["text"]


def test_panels_fit_the_grid_without_overlapping(dashboard):
    cells = [
        {
            (x, y)
            for x in range(at["x"], at["x"] + at["w"])
            for y in range(at["y"], at["y"] + at["h"])
        }
        for at in (panel["gridPos"] for panel in dashboard["panels"])
    ]
    assert all(x < 24 for panel in cells for x, _ in panel)
    assert not any(one & other for one, other in combinations(cells, 2))
