"""Recognises an agent's exception, prompt or answer in the error text of another's span.

Spans hold exceptions only as text. An agent's is known by its message, or by the line at which it
left an operation, and a stack trace has both for every exception of a chain or a group.
"""

from __future__ import annotations

import re
import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from traceback import walk_tb
from typing import Any, Final

from opentelemetry.sdk.trace import ReadableSpan

from agent_otel.core import outcomes
from agent_otel.core.operation import Operation
from agent_otel.core.operations import Run
from agent_otel.telemetry import sanitise

_HEAD: Final = 60
_MAX_CHAIN: Final = 20
_MAX_EXITS: Final = 10_000
# Shorter texts would turn up by chance: a prompt in its own trace, and a message in any other.
_SHORTEST_PROMPT: Final = 6
_SHORTEST_ELSEWHERE: Final = 16

_WITH_A_MESSAGE: Final = (outcomes.ERROR, outcomes.REJECTED, outcomes.STOPPED)
_FRAME: Final = re.compile(r'File "([^"\n]+)", line (\d+)')
_ERROR_KEY: Final = re.compile(r"error|exception|message|reason|detail")
_NO_TEXT: Final = ("exception.type", "exception.escaped", "error.type")

_recent: Final[deque[str]] = deque(maxlen=256)
_exits: Final[set[tuple[str, str]]] = set()


def remember(op: Operation, quotable: deque[str] | None) -> None:
    """Note an operation's end. `quotable` is shared by the other spans of its trace."""
    if quotable is not None and isinstance(op, Run):
        for text in (op.input, op.output):
            if type(text) is str and len(text) >= _SHORTEST_PROMPT:
                quotable.extend(_spellings(text))
    if op.error is None or op.outcome not in _WITH_A_MESSAGE:
        return
    errors: list[Any] = [op.error]
    if isinstance(op.error, BaseException):
        errors = _chain(op.error)
        if (last := op.error.__traceback__) is not None and len(_exits) < _MAX_EXITS:
            _exits.add((last.tb_frame.f_code.co_filename, str(last.tb_lineno)))
    _recent.extend(
        text
        for text in _spellings(op.error)
        if len(text) >= _SHORTEST_ELSEWHERE and text not in _recent.copy()
    )
    if quotable is not None:
        quotable.extend(text for error in errors for text in _spellings(error))


def found_on(span: ReadableSpan, quotable: Collection[str]) -> frozenset[str]:
    """The span's error texts that are content. Call it on the thread that ends the span."""
    described = span.status.description
    texts = [described] if described else []
    texts += _texts(span.attributes, only_errors=True)
    if not (texts or span.events):
        return frozenset()
    known = {*quotable, *_recent.copy()}
    # `raise ... from None` hides its cause from the stack trace, but not from us.
    if (raised := sys.exception()) is not None and any(map(_left_an_operation, _chain(raised))):
        known.update(_spellings(raised))

    def quotes(text: str) -> bool:
        return any(each in text for each in known) or not _exits.isdisjoint(_FRAME.findall(text))

    found: set[str] = set()
    for event in span.events:
        said = list(_texts(event.attributes, only_errors=False))
        if event.name != "exception":
            texts += said
        elif any(map(quotes, said)) or _quotes_its_input(event.attributes):
            found.update(said)
            known.update(_spellings((event.attributes or {}).get("exception.message", "")))
    return frozenset(found.union(filter(quotes, texts)))


def _texts(attributes: Mapping[str, Any] | None, only_errors: bool) -> Iterator[str]:
    held = attributes or {}
    for key in held:
        is_wanted = key not in _NO_TEXT and (not only_errors or _is_about_an_error(key))
        if is_wanted and isinstance(value := held[key], str):
            yield value


@lru_cache(maxsize=1_000)
def _is_about_an_error(key: str) -> bool:
    return bool(_ERROR_KEY.search(key))


def _quotes_its_input(exception: Mapping[str, Any] | None) -> bool:
    return str((exception or {}).get("exception.type")).endswith("ValidationError")


def _spellings(value: object) -> set[str]:
    """Its beginning, as it is and as `repr` escapes it."""
    head = str.__getitem__(sanitise.as_text(value), slice(_HEAD))
    return {head, repr(head)[1:-1]} if head else set()


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    for each in chain:
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for linked in (each.__cause__, each.__context__, *members[:_MAX_CHAIN]):
            is_new = linked is not None and not any(linked is seen for seen in chain)
            if is_new and len(chain) < _MAX_CHAIN:
                chain.append(linked)  # type: ignore[arg-type]
    return chain


def _left_an_operation(error: BaseException) -> bool:
    frames = walk_tb(error.__traceback__)
    return any((frame.f_code.co_filename, str(line)) in _exits for frame, line in frames)
