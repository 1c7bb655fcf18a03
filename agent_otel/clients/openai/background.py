"""Counts a background response once, whenever its caller fetches the finished answer."""

from __future__ import annotations

import re
from collections import OrderedDict
from contextlib import suppress
from typing import Any, Final

from ...kit import Followed, Response, field, polled_response
from ..stainless import Results, Sending
from .endpoints import RESPONSES

_POLL: Final = re.compile(r"/responses/([^/]+)(/cancel)?")
_UNFINISHED: Final = ("queued", "in_progress")
_MAX_PENDING: Final = 256  # Each keeps its call, and another process may fetch the answer.

# The responses of the calls that started these ids.
_pending: Final[OrderedDict[str, Response]] = OrderedDict()


def read_part(response: Response, part: Any) -> None:
    response.read(part)
    answer = field(part, "response") or part
    if field(answer, "object") != "response" or type(id := field(answer, "id")) is not str:
        return
    if field(answer, "status") not in _UNFINISHED:
        _pending.pop(id, None)
        return
    _pending.setdefault(id, response)
    if len(_pending) > _MAX_PENDING:
        with suppress(KeyError):
            _pending.popitem(last=False)


def describe_poll(sending: Sending) -> Followed | None:
    """Fetching any other stored response costs nothing, and counts for nothing."""
    if (found := _POLL.fullmatch(sending.path)) is None:
        return None
    if sending.options.method.lower() != ("post" if found[2] else "get"):
        return None
    if (response := polled_response(sending.origin) or _pending.get(found[1])) is None:
        return None
    form = Results(sending, RESPONSES, on_part=read_part)
    return Followed(form.send, lambda result: form.follow(result, response))
