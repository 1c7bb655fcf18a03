"""A stand-in for a model, which works offline. Its delays, tokens and price are made up."""

from __future__ import annotations

import json
import re
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from .models import Message
from .rules import Reply, follow_rules

_CHARACTERS_PER_TOKEN = 4
_DOLLARS_PER_INPUT_TOKEN = 1e-6
_DOLLARS_PER_OUTPUT_TOKEN = 4e-6


class ScriptedModel:
    """Streams what `script(messages, tools)` returns: text, or a list of `(tool, arguments)`.

    The default script searches for the words of the task and quotes what it finds. `delay` is the
    time to the first chunk, in seconds.
    """

    name = "scripted"
    provider = "scripted"

    def __init__(
        self,
        script: Callable[[list[Message], list[Message]], Reply] = follow_rules,
        *,
        delay: float = 0.02,
    ) -> None:
        self.attributes: dict[str, Any] = {}
        self._script, self._delay = script, delay

    def stream(self, messages: list[Message], tools: list[Message]) -> Iterator[Message]:
        reply = self._script(messages, tools)
        head = {"object": "chat.completion.chunk", "model": self.name}
        time.sleep(self._delay)
        for delta in _deltas(reply):
            yield {**head, "choices": [{"delta": delta}]}
        reason = "stop" if isinstance(reply, str) else "tool_calls"
        sent, received = _tokens([messages, tools]), _tokens(reply)
        usage = {
            "prompt_tokens": sent,
            "completion_tokens": received,
            "cost": sent * _DOLLARS_PER_INPUT_TOKEN + received * _DOLLARS_PER_OUTPUT_TOKEN,
        }
        yield {**head, "choices": [{"delta": {}, "finish_reason": reason}], "usage": usage}


def _deltas(reply: Reply) -> Iterator[Message]:
    if isinstance(reply, str):
        yield from ({"content": word} for word in re.findall(r"\S+\s*|\s+", reply))
        return
    for index, (name, args) in enumerate(reply):
        function = {"name": name, "arguments": args if isinstance(args, str) else json.dumps(args)}
        request = {"index": index, "id": f"call_{uuid.uuid4().hex[:12]}", "function": function}
        yield {"tool_calls": [request]}


def _tokens(value: object) -> int:
    return len(json.dumps(value, default=str)) // _CHARACTERS_PER_TOKEN + 1
