"""Finds an agent's exception, prompt or answer in the error text of a foreign span.

Spans hold exceptions only as text. An agent's exception is recognised by its message, or by the
source line at which it left an operation. A stack trace has both, for every exception in a chain or
a group.
"""

from __future__ import annotations

import json
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from traceback import walk_tb
from typing import Any, Final, TypeAlias

from opentelemetry.sdk.trace import ReadableSpan

from agent_otel.core.internal import Operation, Run, ToolCall, field, outcomes
from agent_otel.telemetry.privacy import sanitise

_HEAD: Final = 60
_MAX_TEXT: Final = 8_000
_MAX_VISITED: Final = 100
_MAX_CHAIN: Final = 20
_MAX_EXITS: Final = 10_000
# Minimum lengths for a match, as shorter texts would match by chance. The first is for a prompt in
# its own trace, the second for an error message in any trace.
_SHORTEST_PROMPT: Final = 6
_SHORTEST_ELSEWHERE: Final = 16

_WITH_A_MESSAGE: Final = (outcomes.ERROR, outcomes.REJECTED, outcomes.STOPPED)
_FRAME: Final = re.compile(r'File "([^"\n]+)", line (\d+)')
# The value that an error message quotes: in quotation marks, or after its last colon.
_PIECE: Final = re.compile(r"""'([^']{6,})'|"([^"]{6,})"|: ([^:]{12,})$""")
_ERROR_KEY: Final = re.compile(r"error|exception|message|reason|detail")
_NO_TEXT: Final = ("exception.type", "exception.escaped", "error.type")

Quotable: TypeAlias = deque[tuple[str, ...]]

_recent: Final[deque[str]] = deque(maxlen=256)
_exits: Final[set[tuple[str, str]]] = set()


def remember(op: Operation, quotable: Quotable | None) -> None:
    """Stores an ended operation's texts. `quotable` is shared by its trace's foreign spans."""
    if quotable is not None and isinstance(op, Run | ToolCall):
        given = op.input if isinstance(op, Run) else op.args
        quotable.append((*_strings(given), *_strings(op.output)))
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
        quotable.append(tuple(_whole(error) for error in errors))


def found_on(span: ReadableSpan, quotable: Iterable[tuple[str, ...]]) -> frozenset[str]:
    """The span's error texts that are content. Call it on the thread that ends the span."""
    described = span.status.description
    texts = [described] if described else []
    texts += _texts(span.attributes, only_errors=True)
    if not (texts or span.events):
        return frozenset()
    wholes = {text for each in quotable for text in each}
    known = {*(spelt for text in wholes for spelt in _spellings(text)), *_recent.copy()}
    # `raise ... from None` omits the cause from the stack trace, so check the exception itself.
    if (raised := sys.exception()) is not None and any(map(_left_an_operation, _chain(raised))):
        known.update(_spellings(raised))

    def quotes(text: str) -> bool:
        if frames := _FRAME.findall(text):
            # A stack trace's source lines and line numbers would match short texts by chance.
            long = (each for each in known if len(each) >= _SHORTEST_ELSEWHERE)
            return not _exits.isdisjoint(frames) or any(each in text for each in long)
        pieces = [piece for found in _PIECE.findall(text[:_MAX_TEXT]) for piece in found if piece]
        return any(_has(text, each) for each in known) or any(
            piece in whole for piece in pieces for whole in wholes
        )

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


def _has(text: str, known: str) -> bool:
    if len(known) >= _SHORTEST_PROMPT:
        return known in text
    return bool(re.search(rf"(?<!\w){re.escape(known)}(?!\w)", text))


def _whole(value: object) -> str:
    return str.__getitem__(sanitise.as_text(value), slice(_MAX_TEXT)).strip()


def _spellings(value: object) -> set[str]:
    """The start of the text: as it is, escaped by `repr`, and escaped as JSON."""
    head = _whole(value)[:_HEAD]
    return {head, repr(head)[1:-1], json.dumps(head)[1:-1]} if head else set()


def _strings(value: object) -> Iterator[str]:
    """The texts in a prompt, an answer, arguments or a result, newest first."""
    pending: list[Any] = [value]
    with suppress(Exception):  # An object whose attributes raise.
        for _ in range(_MAX_VISITED):
            if not pending:
                return
            if type(each := pending.pop()) is str:
                yield from [text] if len(text := _whole(each)) >= _SHORTEST_PROMPT else ()
            elif type(each) is dict:
                items = islice(each.items(), _MAX_VISITED)
                pending += [item for key, item in items if key not in ("role", "type")]
            elif type(each) in (list, tuple):
                pending += each[-_MAX_VISITED:]
            elif (inner := field(each, "content", "text", "parts")) is not None:
                pending.append(inner)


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
