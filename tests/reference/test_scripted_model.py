"""The default script's answers come from what the tools returned."""

import pytest

import agent_otel as ao
from agent_otel.reference import ReferenceAgent, ScriptedModel


@pytest.fixture
def ask(folder):
    return ReferenceAgent(folder, model=ScriptedModel(delay=0)).run


def test_the_answer_follows_the_folder(ask, folder):
    assert ask("Where is the walrus?") == "No line holds 'walrus'.\nFiles: notes.txt"
    (folder / "zoo.md").write_text("# Zoo\nThe Walrus sleeps.\n")
    assert ask("Where is the walrus?").split("\n") == [
        "Lines that hold 'walrus':",
        "  zoo.md:2: The Walrus sleeps.",
        "zoo.md begins: # Zoo",
    ]


@pytest.mark.parametrize(
    "task", ["?", "what is here", "日本語", "[bold]{x}\\ (a|b", "word " * 5000]
)
def test_any_task_gets_an_answer_in_an_empty_folder(task, ask, folder):
    (folder / "notes.txt").unlink()
    assert ask(task).endswith("Files: [no files]")


def test_a_refused_search_is_not_reported_as_no_match(ask):
    ao.hooks.before(ao.ToolCall, "search")(lambda call: ao.Reject("not today"))
    answer = ask("Where is alpha?")
    assert "No line holds" not in answer
    assert "search: Rejected: not today" in answer


def test_it_writes_when_asked_and_never_over_a_file(ask, folder):
    assert "Wrote" in ask("Find beta and save it to found.txt")
    assert "notes.txt:2: beta" in (folder / "found.txt").read_text()
    assert "Failed: FileExistsError" in ask("Find beta and save it to notes.txt")
    assert (folder / "notes.txt").read_text() == "alpha\nbeta\n"
