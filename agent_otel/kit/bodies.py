"""Reads an HTTP body that its client hands on as bytes."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class JsonBody:
    """Finds the JSON in a body as it arrives: all of it, or else each line."""

    def __init__(self, record: Callable[[Any], None], is_one_value: bool) -> None:
        self._record, self._is_one_value, self._rest = record, is_one_value, bytearray()

    def take(self, data: bytes) -> None:
        self._rest += data
        if self._is_one_value:
            lines = [self._rest] if data.rstrip().endswith(b"}") else []
        elif b"\n" in data:
            *lines, self._rest = self._rest.split(b"\n")
        else:
            return
        for line in lines:
            if (text := line.removeprefix(b"data:").lstrip()).startswith(b"{"):
                with suppress(ValueError, RecursionError):
                    self._record(json.loads(text))
