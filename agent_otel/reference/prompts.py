"""Everything that the agent says to its model."""

from __future__ import annotations

import agent_otel as ao

from .models import Message
from .tools import Toolbox

REJECTED = "Rejected: "
FAILED = "Failed: "


def planner(task: str, tools: Toolbox) -> list[Message]:
    return _opening(
        "Plan how to do the user's task in a folder of files. Give one line of reasoning, then "
        "a short numbered list. Begin each step with the name of a tool, as in "
        f"'1. list_files: see what is there'. The tools:\n{tools.summary}",
        task,
    )


def plan_again(plan: str, reason: str) -> list[Message]:
    objection = {"role": "user", "content": f"That plan was rejected: {reason}. Make a new one."}
    return [{"role": "assistant", "content": plan}, objection] if plan else [objection]


def executor(task: str, steps: list[str]) -> list[Message]:
    plan = "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))
    return _opening(
        "Do the user's task with the tools, then answer from what they returned. Paths are "
        f"relative to the folder. Your plan:\n{plan}",
        task,
    )


def reader(question: str, path: str) -> list[Message]:
    return _opening(f"Read one file and answer the user briefly. The file:\n{path}", question)


def rejected(rejection: Exception) -> str:
    return f"{REJECTED}{rejection}"


def failed(error: Exception) -> str:
    if isinstance(error, ao.Stop):  # Of the sub-agent alone.
        last_words = "" if error.output is None else f" It had said: {error.output}"
        return f"{FAILED}the assistant was stopped: {error.reason}.{last_words}"
    # An OSError's full text would tell the model where the folder is.
    detail = error.strerror if isinstance(error, OSError) and error.strerror else error
    return f"{FAILED}{type(error).__name__}: {detail}"


def _opening(instructions: str, task: str) -> list[Message]:
    return [{"role": "system", "content": instructions}, {"role": "user", "content": task}]
