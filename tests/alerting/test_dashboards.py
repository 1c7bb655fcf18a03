import json
from itertools import combinations

import pytest

from dashboards.generate import render
from tests.alerting.grafana import FILES


def test_committed_json_is_what_make_dashboards_writes():
    assert {file.name: file.read_text() for file in FILES} == render()


@pytest.fixture(params=FILES, ids=lambda file: file.stem)
def dashboard(request):
    return json.loads(request.param.read_text())


def test_every_query_follows_the_data_source_service_and_agent_chosen(dashboard):
    variables = [variable["name"] for variable in dashboard["templating"]["list"]]
    assert variables == ["datasource", "service", "agent"]
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            assert target["datasource"]["uid"] == panel["datasource"]["uid"] == "${datasource}"
            assert 'job=~"$service", gen_ai_agent_name=~"$agent"' in target["expr"]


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
