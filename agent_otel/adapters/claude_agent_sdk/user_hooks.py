"""Records what the user's own tool hooks rewrite, so that guards check what takes effect.

Claude Code runs the hooks of an event concurrently, and the last rewrite wins. So our hook waits
for the user's, and replies last.
"""

from __future__ import annotations

import json
from collections import defaultdict
from contextlib import suppress
from itertools import count
from typing import Any, Final

import anyio
from anyio.lowlevel import checkpoint

from ...kit import (
    field,
)

REWRITING_EVENTS: Final = ("PreToolUse", "PostToolUse")


class _Answer:
    """One hook's answer about one tool call."""

    def __init__(self, event: str) -> None:
        self.event, self.given, self.rank = event, anyio.Event(), 0
        self.fields: dict[str, Any] = {}


class UserHooks:
    def __init__(self) -> None:
        self._answers: defaultdict[tuple[str, str], list[_Answer]] = defaultdict(list)
        self._ranks = count()
        # Hooks from settings files and plug-ins, by the id that their messages carry.
        self._running: dict[str, _Answer] = {}
        self._unassigned: defaultdict[str, list[_Answer]] = defaultdict(list)  # By "event:tool".

    def wrap(self, event: str, callback: Any) -> Any:
        async def noting_answer(given: Any, call_id: str, context: Any) -> Any:
            answer, reply = _Answer(event), None
            self._answers[event, call_id].append(answer)
            try:
                reply = await callback(given, call_id, context)
                return reply
            finally:
                self._note(answer, reply)

        return noting_answer

    def read(self, frame: dict[str, Any]) -> None:
        """A configured hook's frames have no call id. The next request to our hook supplies it."""
        subtype, given = frame.get("subtype"), field(frame.get("request"), "input")
        if subtype == "hook_started" and frame.get("hook_event") in REWRITING_EVENTS:
            started = self._running[frame["hook_id"]] = _Answer(frame["hook_event"])
            self._unassigned[frame["hook_name"]].append(started)
        elif subtype == "hook_response" and (answer := self._running.pop(frame["hook_id"], None)):
            reply = None
            with suppress(ValueError):
                reply = json.loads(frame.get("stdout") or frame.get("output") or "")
            self._note(answer, reply)
        elif (event := field(given, "hook_event_name")) in REWRITING_EVENTS:
            configured = self._unassigned.pop(f"{event}:{given['tool_name']}", ())
            self._answers[event, given["tool_use_id"]] += configured

    async def rewrites(self, event: str, call_id: str, *keys: str, wait: bool) -> list[Any]:
        """The values that the user's hooks returned under these keys, in order of reply."""
        await checkpoint()  # Their tasks were made before ours, but trio starts tasks in any order.
        answers = self._answers.pop((event, call_id), [])
        for answer in answers if wait else ():
            await answer.given.wait()
        answers.sort(key=lambda answer: answer.rank)
        return [answer.fields[key] for answer in answers for key in keys if key in answer.fields]

    def _note(self, answer: _Answer, reply: Any) -> None:
        fields = field(reply, "hookSpecificOutput")
        if isinstance(fields, dict) and fields.get("hookEventName") == answer.event:
            answer.fields = fields
        answer.rank = next(self._ranks)
        answer.given.set()
