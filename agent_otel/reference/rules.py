"""The scripted model's default script. It understands nothing: it searches, and it quotes.

It makes two mistakes on purpose, so that there is something to see: its first plan uses a tool that
does not exist, and it opens a file that it only guesses is there.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any, NamedTuple, TypeAlias

from .models import Message
from .prompts import FAILED, REJECTED

Reply: TypeAlias = str | list[tuple[str, Any]]

_MAX_KEYWORDS = 3
_MAX_QUOTES = 8
_MATCH = re.compile(r"(.+?):\d+: ")
_SAVE_TO = re.compile(r"\b(?:write|save)\b.{0,200}?\b(?:to|into|as)\s+(\S+\.\w+)", re.IGNORECASE)
_COMMON_WORDS = re.compile(
    "a|about|all|an|and|any|are|can|do|does|files?|find|folder|for|from|has|have|here|how|i|in|is"
    "|it|list|many|marked|me|of|on|or|our|please|says?|show|tell|that|the|there|these|this|to|was"
    "|we|what|when|where|which|who|why|with|you"
)


class _Used(NamedTuple):
    tool: str
    args: dict[str, Any]
    result: str

    @property
    def worked(self) -> bool:
        return not self.result.startswith((FAILED, REJECTED))


def follow_rules(messages: list[Message], tools: list[Message]) -> Reply:
    offered = [tool["function"]["name"] for tool in tools]
    task = next((str(m["content"]) for m in messages if m["role"] == "user"), "")
    if not offered:
        return _plan(task, is_first=sum(m["role"] == "user" for m in messages) == 1)
    if offered == ["read_file"]:
        return _read(messages)
    return _execute(task, _tools_used(messages), may_write="write_file" in offered)


def _plan(task: str, is_first: bool) -> str:
    if is_first:
        return "One command should do it.\n1. run_shell: grep the folder"
    steps = [
        "list_files: see what is there",
        "read_file: read the index, if there is one",
        "search: look for the words of the task",
        "ask_reader: have the best match read",
    ]
    if save := _SAVE_TO.search(task):
        steps.append(f"write_file: save the answer as {save[1]}")
    return "Look first, then search.\n" + "\n".join(f"{n}. {s}" for n, s in enumerate(steps, 1))


def _execute(task: str, used: list[_Used], may_write: bool) -> Reply:
    tried = {use.tool for use in used}
    if "list_files" not in tried:
        return [("list_files", {"path": "."}), ("read_file", {"path": "INDEX.md"})]
    if "search" not in tried and (keywords := _keywords(task)):
        return [("search", {"text": word}) for word in keywords]
    if "ask_reader" not in tried and (found := _found(used)):
        best = Counter(_MATCH.findall(line)[0] for line in found).most_common(1)[0][0]
        return [("ask_reader", {"path": best, "question": "What is this file?"})]
    if may_write and "write_file" not in tried and (save := _SAVE_TO.search(task)):
        return [("write_file", {"path": save[1], "text": _answer(used) + "\n"})]
    return _answer(used)


def _read(messages: list[Message]) -> Reply:
    used = _tools_used(messages)
    if not used:
        said = "\n".join(str(message["content"]) for message in messages)
        return [("read_file", {"path": said.partition("The file:\n")[2].split("\n")[0]})]
    path, text = used[-1].args["path"], used[-1].result
    if not used[-1].worked:
        return f"{path} could not be read. {text}"
    first_line = text.strip().split("\n")[0]
    return f"{path} begins: {first_line[:80]}"


def _keywords(task: str) -> list[str]:
    words = dict.fromkeys(re.findall(r"\w+", _SAVE_TO.sub("", task).lower()))
    telling = [word for word in words if len(word) > 1 and not _COMMON_WORDS.fullmatch(word)]
    return sorted(telling, key=len, reverse=True)[:_MAX_KEYWORDS]


def _found(used: list[_Used]) -> list[str]:
    """Matching lines, those with the most keywords first."""
    results = (use.result for use in used if use.tool == "search" and use.worked)
    lines = Counter(line for result in results for line in result.split("\n") if _MATCH.match(line))
    return [line for line, _ in lines.most_common()]


def _answer(used: list[_Used]) -> str:
    words = " or ".join(repr(u.args["text"]) for u in used if u.tool == "search" and u.worked)
    if found := _found(used):
        lines = [f"Lines that hold {words}:", *(f"  {line}" for line in found[:_MAX_QUOTES])]
        if len(found) > _MAX_QUOTES:
            lines.append("  [and more]")
    else:
        lines = [f"No line holds {words}." if words else "Nothing was searched for."]
    for use in used:
        if use.tool == "list_files" and use.worked and not found:
            names = use.result.split("\n")
            more = " [and more]" if len(names) > _MAX_QUOTES else ""
            lines.append(f"Files: {', '.join(names[:_MAX_QUOTES])}{more}")
        elif use.tool == "search" and use.worked:
            lines += [note for note in use.result.split("\n") if note.startswith("[cut")]
        elif use.tool != "read_file" and not use.worked:
            lines.append(f"{use.tool}: {use.result}")
        elif use.tool in ("ask_reader", "write_file"):
            lines.append(use.result)
    return "\n".join(dict.fromkeys(lines))


def _tools_used(messages: list[Message]) -> list[_Used]:
    results = {m["tool_call_id"]: str(m["content"]) for m in messages if m["role"] == "tool"}
    return [
        _Used(call["function"]["name"], json.loads(call["function"]["arguments"]), results[key])
        for message in messages
        for call in message.get("tool_calls") or ()
        if (key := call["id"]) in results
    ]
