"""Users' text, made fit to show to a person."""

from __future__ import annotations


def printable(text: str, *, limit: int | None = None, encoding: str = "utf-8") -> str:
    """One line that cannot drive a terminal, and that a stream in `encoding` can carry.

    What is past `limit` characters is counted instead of shown.
    """
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    if limit is not None and len(text) > limit:
        shown += f" [{len(text) - limit} more characters]"
    return shown.encode(encoding, "backslashreplace").decode(encoding)
