"""A reference agent whose model gives set replies, and the fixtures that its tests share."""

import pytest

from agent_otel.reference import ReferenceAgent, ScriptedModel
from agent_otel.testing import capture

PLAN = "Look, then answer.\n1. read_file: read the notes"
BAD_PLAN = "1. run_shell: cat the notes"
NOTES = "alpha\nbeta\n"
READ = [("read_file", {"path": "notes.txt"})]
READ_MISSING = [("read_file", {"path": "missing.txt"})]
WRITE = [("write_file", {"path": "out.txt", "text": "hello"})]
DELEGATE = [("ask_reader", {"path": "notes.txt", "question": "What comes first?"})]


class Replies(ScriptedModel):
    """Gives its replies in turn, raising those that are exceptions, and keeps each request."""

    def __init__(self, *replies):
        super().__init__(self._next, delay=0)
        self._replies = list(replies)
        self.requests = []

    def _next(self, messages, tools):
        self.requests.append(messages)
        reply = self._replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return reply

    @property
    def last_heard(self):
        return self.requests[-1][-1]["content"]


@pytest.fixture(autouse=True)
def seen():
    with capture() as recorded:
        yield recorded


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    (folder / "notes.txt").write_text(NOTES)
    return folder


@pytest.fixture
def scripted(folder):
    return lambda *replies, **options: ReferenceAgent(folder, model=Replies(*replies), **options)
