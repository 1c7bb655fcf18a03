"""That each incident raises its alert is shown in tests/stack."""

import re

import pytest

import agent_otel as ao
from agent_otel.cli.traffic import INCIDENTS, run_traffic
from tests.alerting.grafana import ROOT


def test_every_incident_has_a_runbook():
    sections = (ROOT / "docs/runbooks.md").read_text().split("\n## ")[1:]
    named = [re.findall(r"--incident ([\w-]+)", section) for section in sections]
    assert {name for names in named for name in names} == set(INCIDENTS)


def test_an_unknown_incident_is_refused_with_the_known_ones():
    with pytest.raises(ao.ConfigError, match=r"'fire'.*tool-failures"):
        run_traffic("fire", 1)
