"""Makes any value safe to export. Nothing here raises, and work is bounded by the limits."""

import dataclasses
import enum
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, cast

MAX_NAME = 256
MAX_TEXT = 64_000
MAX_TOTAL_TEXT = 256_000
MAX_ITEMS = 5_000
# Protobuf decoders refuse 100 levels of nesting, and each level of a value takes three.
MAX_DEPTH = 20
# Leaves room for our own attributes within the SDK's limit of 128.
MAX_ATTRIBUTES = 96
# Redaction sees this much text beyond a cut, so that a secret lying across it is still found.
_OVERLAP = 8_000

_SURROGATES = re.compile("[\ud800-\udfff]")
_UNSAFE_IN_A_LINE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)

OnLimit = Callable[[str], None]


def _ignore(limit: str) -> None:
    pass


def cut_mark(count: int, what: str) -> str:
    return f"[cut: {count} {what}]"


def encodable(value: str) -> str:
    """Replaces lone surrogates, one of which would make a whole OTLP batch fail to encode."""
    return value if value.isascii() else _SURROGATES.sub("\ufffd", value)


def line(value: str) -> str:
    """Escapes characters that could forge a log line or control a terminal."""
    if value.isprintable():
        return value
    return _UNSAFE_IN_A_LINE.sub(lambda found: ascii(found[0])[1:-1], value)


def name(value: object, on_limit: OnLimit = _ignore) -> str:
    """One short line with no control characters, for a name or an id. None becomes empty."""
    if type(value) is str and len(value) <= MAX_NAME and value.isprintable():
        return value
    if value is None:
        return ""
    safe = line(head(value))
    if len(safe) <= MAX_NAME:
        return safe
    on_limit("name_length")
    return safe[: MAX_NAME - 5] + "[cut]"


def head(value: object) -> str:
    """The first `MAX_NAME + 1` characters of a value, as a plain `str`."""
    return "" if value is None else str.__getitem__(as_text(value), slice(MAX_NAME + 1))


def text(value: object, on_limit: OnLimit = _ignore) -> str:
    """Text of bounded length. Line breaks stay."""
    return Copier(on_limit).text(value)


def attributes(
    source: Mapping[Any, Any], on_limit: OnLimit = _ignore, room: int = MAX_TEXT
) -> dict[str, Any]:
    """Attributes that the SDK and the OTLP encoder take as they are. None is left out."""
    copier = Copier(on_limit, None, room)
    if len(source) > MAX_ATTRIBUTES:
        on_limit("attributes")
    return {
        name(key, on_limit) or "_": copier.copy(value)
        for key, value in list(islice(source.items(), MAX_ATTRIBUTES))
        if value is not None
    }


def as_text(value: object) -> str:
    """A value as text, by its own `__str__` only: a `__repr__` may be huge, or run a query."""
    try:
        if isinstance(value, enum.Enum):
            value = value.value
        if issubclass(type(value), str):  # `isinstance` would also accept a proxy.
            return cast(str, value)
        if isinstance(value, BaseException) and type(value).__str__ is BaseException.__str__:
            return ", ".join(map(as_text, value.args[:10]))  # `str()` would call their `__repr__`.
        if isinstance(value, int | float) or type(value).__str__ is not object.__str__:
            return str(value)
    except Exception:
        pass
    return f"<{type(value).__name__}>"


class Copier:
    """Copies values into plain JSON data. All that one copier copies shares one size budget."""

    def __init__(
        self,
        on_limit: OnLimit = _ignore,
        redact: Callable[[str], str] | None = None,
        room: int = MAX_TOTAL_TEXT,
    ) -> None:
        self._on_limit = on_limit
        self._redact = redact
        self._characters = room
        self._items = MAX_ITEMS
        self._ancestors: set[int] = set()
        self._limits_hit: set[str] = set()

    def take_item(self) -> bool:
        """Whether the budget has room for one more element."""
        if self._items <= 0 or self._characters <= 0:
            self._hit("content_size")
            return False
        self._items -= 1
        self._characters -= 8  # About what an element costs on the wire, even if it is empty.
        return True

    def text(self, value: object) -> str:
        if type(value) is not str:
            value = as_text(value)
        size = str.__len__(value)
        room = min(MAX_TEXT, max(self._characters, MAX_NAME))
        kept = str.__getitem__(value, slice(room + _OVERLAP))
        unread = size - len(kept)
        if self._redact:
            kept = self._redact(kept)
            if unread:  # The part that was read may end in the first half of a secret.
                room = min(room, max(len(kept) - _OVERLAP, 0))
        self._characters -= max(min(len(kept), room), min(size, MAX_TEXT) if self._redact else 0)
        if unread or len(kept) > room:
            self._hit("content_size")
            kept = kept[:room] + cut_mark(unread + len(kept) - room, "characters")
        return encodable(kept)

    def copy(self, value: object) -> Any:
        if type(value) is str and len(value) <= MAX_NAME and value.isascii() and not self._redact:
            self._characters -= len(value)  # Most values are such, and none is ever cut.
            return value
        try:
            return self._copy(value)
        except Exception:
            return f"<{name(type(value).__name__)}>"

    def _copy(self, value: object) -> Any:
        if value is None or value is True or value is False:
            return value
        if isinstance(value, (str, enum.Enum)):
            return self.text(value)
        if isinstance(value, (int, float)):
            return self._number(value)
        if isinstance(value, (bytes, bytearray, memoryview)):
            return cut_mark(len(value), "bytes")
        if id(value) in self._ancestors:
            return "[cut: cycle]"
        if len(self._ancestors) >= MAX_DEPTH:
            self._hit("content_depth")
            return "[cut: nested too deeply]"
        self._ancestors.add(id(value))
        try:
            return self._container(value)
        finally:
            self._ancestors.discard(id(value))

    def _number(self, value: float) -> object:
        if isinstance(value, float):
            number: float = float(value)
            fits = math.isfinite(number)
        elif value.bit_length() > 1_000:
            return cut_mark(value.bit_length(), "bits")
        else:
            number = int(value)
            fits = number.bit_length() < 64
        if fits and not self._redact:
            return number
        spelt = self.text(repr(number))
        return number if fits and spelt == repr(number) else spelt

    def _container(self, value: object) -> object:
        if isinstance(value, Mapping):
            return self._mapping(value.items(), len(value))
        if isinstance(value, (list, tuple, set, frozenset, deque)):
            items: list[Any] = []
            for item in value:
                if not self.take_item():
                    items.append(cut_mark(len(value) - len(items), "items"))
                    break
                items.append(self.copy(item))
            return items
        if (fields := _fields(value)) is not None:
            return self._mapping(((f, getattr(value, f, None)) for f in fields), len(fields))
        return self.text(value)

    def _mapping(self, pairs: Iterable[tuple[object, object]], size: int) -> dict[str, Any]:
        copied: dict[str, Any] = {}
        for done, (key, item) in enumerate(pairs):
            if not self.take_item():
                copied["[cut]"] = cut_mark(size - done, "items")
                break
            copied[self.text(key) or "_"] = self.copy(item)
        return copied

    def _hit(self, limit: str) -> None:
        if limit not in self._limits_hit:
            self._limits_hit.add(limit)
            self._on_limit(limit)


def _fields(value: object) -> list[str] | None:
    """The fields of a dataclass or a Pydantic model, less those it hides from its repr."""
    if dataclasses.is_dataclass(type(value)):
        return [field.name for field in dataclasses.fields(value) if field.repr]  # type: ignore[arg-type]
    declared = getattr(type(value), "model_fields", None)
    if isinstance(declared, dict):
        return [key for key, field in declared.items() if field.repr]
    return None
