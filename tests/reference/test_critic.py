"""The first four kinds of bad plan, and the bold and capitalised good ones, are a 135M model's."""

import pytest

import agent_otel as ao
from tests.reference.scripts import PLAN

NOT_A_TOOL = "does not begin with one of the tools"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        pytest.param("This program keeps your folders tidy.", "no numbered steps", id="prose"),
        pytest.param("1. `/docs/a.txt`\n2. `/docs/b.csv`", NOT_A_TOOL, id="invented files"),
        pytest.param("1. search: it\n2. pin_file: it", f"step 2 {NOT_A_TOOL}", id="invented tool"),
        pytest.param("1. search: for it\n2. read_fi", f"step 2 {NOT_A_TOOL}", id="cut short"),
        pytest.param("", "no numbered steps", id="empty"),
        pytest.param("1.", NOT_A_TOOL, id="a bare number"),
        pytest.param('{"steps": ["search"', "no numbered steps", id="broken JSON"),
        pytest.param("1. search: it\n2. Search: it", "step 2 repeats", id="repeats"),
        pytest.param("1. search: it\n" * 500, "500 steps", id="runs on"),
    ],
)
def test_a_bad_plan_is_a_rejection_and_not_a_crash(text, reason, scripted, seen):
    assert scripted(text, PLAN, "done").run("task") == "done"
    bad, good = seen.find(ao.Plan)
    assert (bad.outcome, bad.error.by, good.outcome) == ("rejected", "critic", "ok")
    assert reason in bad.error.reason


@pytest.mark.parametrize(
    "text",
    [
        "Like so:\n\n**1. list_files: look.**\n\n**2. search: for it.**",
        "1. List_files: look\n2. Search: for it",
        "1) `list_files`\r\n2) **search** for it\r\n3.5 seconds should do.",
        "### Step 1: list_files\n### Step 2: search",
        "- list_files\n* search",
    ],
)
def test_a_good_plan_is_accepted_however_it_is_laid_out(text, scripted, seen):
    scripted(text, "done").run("task")
    assert len(seen.operation(ao.Plan).steps) == 2
