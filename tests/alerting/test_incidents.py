"""That each incident raises its alert is shown in tests/stack."""

import re
import threading

import pytest

import agent_otel as ao
from agent_otel.cli.support_agent import Mix, Ticket
from agent_otel.cli.traffic import INCIDENTS, run_traffic
from agent_otel.testing import capture
from tests.alerting.grafana import ROOT
from tests.stack.drill import CONTENT


def test_every_incident_has_a_runbook():
    sections = (ROOT / "docs/runbooks.md").read_text().split("\n## ")[1:]
    named = [re.findall(r"--incident ([\w-]+)", section) for section in sections]
    assert {name for names in named for name in names} == set(INCIDENTS)


def test_the_simulated_agent_has_the_content_that_the_drill_looks_for():
    over = threading.Event()
    over.set()
    with capture(capture_content=True) as seen:
        Ticket(1, Mix(tool_fails_every=1), over).handle()

    tool = seen.span("execute_tool check_stock")
    assert CONTENT.search(tool.status.description)
    assert CONTENT.search(str(tool.attributes["gen_ai.tool.call.arguments"]))
    assert CONTENT.search(str(seen.span("invoke_agent *").attributes["gen_ai.input.messages"]))


def test_an_unknown_incident_is_refused_with_the_known_ones():
    with pytest.raises(ao.ConfigError, match=r"'fire'.*tool-failures"):
        run_traffic("fire", 1)
