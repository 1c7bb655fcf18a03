"""Reads a plan out of a model's text, and judges plans and answers."""

from __future__ import annotations

import re

import agent_otel as ao

from .tools import Toolbox

MAX_PLAN_STEPS = 8

_LIST_ITEM = re.compile(r"(?:[*#\s]*(?:step\s*)?\d+[.):](?!\d)|\s*[-*•]\s)(.*)", re.IGNORECASE)
_FIRST_WORD = re.compile(r"[*`\s]*(\w*)")


def read_plan(text: str) -> tuple[str | None, list[str]]:
    """The reasoning and the steps. List items are steps; everything else is reasoning."""
    reasoning, steps = [], []
    for line in text.splitlines():
        if item := _LIST_ITEM.match(line):
            steps.append(item[1].replace("**", "").strip())
        elif line.strip():
            reasoning.append(line.strip())
    return " ".join(reasoning) or None, steps


class Critic:
    """A plug-in. Its hooks run after the user's, so that they judge what those leave."""

    def __init__(self, tools: Toolbox) -> None:
        self._tools = tools

    @ao.hook_method("after", ao.Plan, name="critic", priority=-100)
    def review_plan(self, plan: ao.Plan) -> None:
        steps = [str(step).lower() for step in plan.steps]
        if not steps:
            raise ao.Reject("it has no numbered steps")
        if len(steps) > MAX_PLAN_STEPS:
            raise ao.Reject(f"it has {len(steps)} steps, and {MAX_PLAN_STEPS} is the most")
        for number, step in enumerate(steps, 1):
            tool = _FIRST_WORD.findall(step)[0]
            if tool not in self._tools.names:
                names = ", ".join(self._tools.names)
                raise ao.Reject(f"step {number} does not begin with one of the tools: {names}")
            if step in steps[: number - 1]:
                raise ao.Reject(f"step {number} repeats an earlier step")
            if tool == "write_file" and number == 1:
                raise ao.Reject("it writes before it has looked at anything")

    @ao.hook_method("after", ao.Step, name="critic", priority=-100)
    def review_answer(self, step: ao.Step) -> None:
        if step.final and not step.text.strip():
            raise ao.Reject("That was empty. Use a tool, or give your answer.")
