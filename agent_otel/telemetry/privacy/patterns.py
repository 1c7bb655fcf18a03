r"""Translates an `re` pattern into an equivalent one for `regex`, which supports timeouts.

The two differ in their reading of `[[:alpha:]]`, `a{e}`, `\w`, `\s`, `\b`, letter case, and
the numbers of the flags. So `re`'s private parser, its only one, parses the pattern, and we write
the parse tree out in unambiguous syntax.
"""

from __future__ import annotations

import re
from functools import cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import regex

_ALPHABETS = re.ASCII | re.UNICODE
# Each character class in `re`'s syntax, then as explicit sets for Unicode and for ASCII.
_CATEGORIES = {
    "DIGIT": (r"\d", r"\p{Nd}", "0-9"),
    "SPACE": (r"\s", r"\p{White_Space}\x1c-\x1f", r"\t-\r\x20"),
    "WORD": (r"\w", r"\p{L}\p{N}_", "a-zA-Z0-9_"),
}
_REPEATS = {"MAX_REPEAT": "", "MIN_REPEAT": "?", "POSSESSIVE_REPEAT": "+"}
_LAST_CASED = 0x1FFFF


def translate(pattern: re.Pattern[str]) -> regex.Pattern[str]:
    parsed = _parser.parse(pattern.pattern, pattern.flags & ~re.DEBUG)
    return regex.compile(_sequence(parsed, parsed.state.flags), regex.VERSION1)


def _sequence(items: Any, flags: int) -> str:
    return "".join(_item(kind.name, value, flags) for kind, value in items)


def _item(kind: str, value: Any, flags: int) -> str:
    match kind:
        case "LITERAL":
            return _one_character([(_parser.LITERAL, value)], flags)
        case "NOT_LITERAL":
            return _one_character([(_parser.NEGATE, None), (_parser.LITERAL, value)], flags)
        case "CATEGORY":
            return _one_character([(_parser.CATEGORY, value)], flags)
        case "IN":
            return _one_character(value, flags)
        case "ANY":
            return "(?s:.)" if flags & re.DOTALL else "."
        case "AT":
            return _position(value.name, flags)
        case "BRANCH":
            return f"(?:{'|'.join(_sequence(branch, flags) for branch in value[1])})"
        case "SUBPATTERN":
            group, added, removed, inside = value
            kept = flags & ~_ALPHABETS if added & _ALPHABETS else flags
            return f"({'' if group else '?:'}{_sequence(inside, (kept | added) & ~removed)})"
        case "ATOMIC_GROUP":
            return f"(?>{_sequence(value, flags)})"
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            least, most, inside = value
            count = f"{least},{'' if most == _parser.MAXREPEAT else most}"
            return f"(?:{_sequence(inside, flags)}){{{count}}}{_REPEATS[kind]}"
        case "ASSERT" | "ASSERT_NOT":
            opening = ("<" if value[0] < 0 else "") + ("=" if kind == "ASSERT" else "!")
            return f"(?{opening}{_sequence(value[1], flags)})"
        case "GROUPREF":
            return f"(?{'i-f' if flags & re.IGNORECASE else ''}:\\g<{value}>)"
        case "GROUPREF_EXISTS":
            group, yes, no = value
            return f"(?({group}){_sequence(yes, flags)}|{_sequence(no or (), flags)})"
        case "FAILURE":
            return "(?!)"
    raise re.error(f"{kind} cannot be given a time limit")


def _position(name: str, flags: int) -> str:
    word = _one_character([(_parser.CATEGORY, _parser.CATEGORY_WORD)], flags & ~re.IGNORECASE)
    return {
        "AT_BEGINNING": "(?m:^)" if flags & re.MULTILINE else r"\A",
        "AT_BEGINNING_STRING": r"\A",
        "AT_END": "(?m:$)" if flags & re.MULTILINE else "$",
        "AT_END_STRING": r"\Z",
        "AT_BOUNDARY": f"(?:(?<!{word})(?={word})|(?<={word})(?!{word}))",
        "AT_NON_BOUNDARY": f"(?:(?<!{word})(?!{word})|(?<={word})(?={word}))",
    }[name]


def _one_character(members: list[tuple[Any, Any]], flags: int) -> str:
    pairs = [_member(kind.name, value, flags) for kind, value in members]
    for_re, for_regex = (f"[{''.join(spelling)}]" for spelling in zip(*pairs, strict=True))
    if len(members) == 2 and members[0][0] is _parser.NEGATE:
        # Older releases of `regex` wrongly read `[^a]|[^b]` as `[^ab]`.
        for_regex = f"[\\x00-\\U0010ffff--[{pairs[1][1]}]]"
    if flags & re.IGNORECASE:
        # The two libraries fold case differently, so ask `re` which letters match.
        strictly, loosely = (
            set(re.findall(for_re, _cased_letters(), (flags & re.ASCII) | case))
            for case in (0, re.IGNORECASE)
        )
        if gained := loosely - strictly:
            for_regex = f"[{for_regex}{_listed(gained)}]"
        if lost := strictly - loosely:
            for_regex = f"[{for_regex}--[{_listed(lost)}]]"
    return for_regex


def _member(kind: str, value: Any, flags: int) -> tuple[str, str]:
    """One member of a character set, in the syntax of `re` and of `regex`."""
    if kind == "CATEGORY":
        for_re, unicode, ascii_only = _CATEGORIES[value.name.rpartition("_")[2]]
        members = ascii_only if flags & re.ASCII else unicode
        return (for_re.upper(), f"[^{members}]") if "_NOT_" in value.name else (for_re, members)
    if kind == "NEGATE":
        return "^", "^"
    spelt = "-".join(map(_escaped, value if kind == "RANGE" else [value]))
    return spelt, spelt


def _listed(letters: set[str]) -> str:
    return "".join(_escaped(ord(letter)) for letter in sorted(letters))


def _escaped(code: int) -> str:
    return f"\\U{code:08x}"


@cache
def _cased_letters() -> str:
    return "".join(c for c in map(chr, range(_LAST_CASED)) if c.lower() != c or c.upper() != c)
