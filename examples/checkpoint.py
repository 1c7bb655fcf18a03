"""Saves the conversation after each step, so that a run that dies resumes where it was."""

import json
from pathlib import Path
from urllib.parse import quote

import agent_otel as ao


def checkpoint_of(run):
    return Path(f"checkpoint-{quote(run.session_id, safe='')}.json")


@ao.hooks.on_end(ao.Step, outcome="ok")
def save(step):
    checkpoint_of(step.run).write_text(json.dumps([*step.messages, step.output]))


@ao.hooks.before(ao.Run)
def resume(run):
    if checkpoint_of(run).exists():
        run.input = json.loads(checkpoint_of(run).read_text())


@ao.hooks.on_end(ao.Run, outcome="ok")
def discard(run):
    checkpoint_of(run).unlink(missing_ok=True)


@ao.agent
def writer(messages, session_id, dies_at=None):
    while len(messages) < 4:
        with ao.Step(messages) as step:
            if len(messages) == dies_at:
                raise ConnectionError
            step.output = f"chapter {len(messages)}"
            print("wrote", step.output)
        messages = [*messages, step.output]


try:
    writer(["write a book"], "book-1", dies_at=3)
except ConnectionError:
    print("died")
writer(["write a book"], "book-1")
