"""The agent's file tools. None of them reaches outside the folder."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import agent_otel as ao

MAX_READ_BYTES = 20_000
MAX_SEARCH_BYTES = 1_000_000
MAX_LISTED = 200
MAX_SEARCHED = 2_000
MAX_MATCHES = 40
MAX_LINE = 200


class Workspace:
    """The docstrings of the four tools are written for the model. Notes come in [brackets]."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        given = os.fspath(folder)
        self._root = Path(os.path.realpath(os.path.expanduser(given)))
        if not (given and os.path.isdir(self._root)):
            problem = (
                "is not a folder" if given and os.path.exists(self._root) else "does not exist"
            )
            raise ao.ConfigError(f"the workspace {given!r} {problem}")

    def list_files(self, path: str = ".") -> str:
        """List the files in a folder and below it, except hidden ones."""
        names = [name for name, _ in islice(self._files(path), MAX_LISTED + 1)]
        if len(names) > MAX_LISTED:
            names[MAX_LISTED:] = [f"[cut: only the first {MAX_LISTED} files are listed]"]
        return "\n".join(names) or "[no files]"

    def read_file(self, path: str) -> str:
        """Read a text file."""
        file = self._inside(path)
        size = file.stat().st_size
        if not file.is_file():  # Reading a pipe would wait for ever.
            raise OSError("that is not a regular file")
        text = _text(file, MAX_READ_BYTES)
        if text is None:
            return f"[a binary file of {size} bytes, not shown]"
        if size > MAX_READ_BYTES:
            return f"{text}\n[cut: only the first {MAX_READ_BYTES} of {size} bytes are shown]"
        return text or "[an empty file]"

    def search(self, text: str, path: str = ".") -> str:
        """Find the lines that hold some text, in any letter case, as file:number: line."""
        wanted = text.strip().lower()
        if not wanted:
            raise ValueError("give some text to search for")
        matches: list[str] = []
        notes = []
        partly_read = 0
        for count, (name, file) in enumerate(self._files(path)):
            if count == MAX_SEARCHED:
                notes.append(f"[cut: only the first {MAX_SEARCHED} files were searched]")
                break
            try:
                content = _text(file, MAX_SEARCH_BYTES) or ""
                partly_read += bool(content) and file.stat().st_size > MAX_SEARCH_BYTES
            except OSError:
                partly_read += 1
                continue
            matches += islice(_matches(name, content, wanted), MAX_MATCHES + 1)
            if len(matches) > MAX_MATCHES:
                notes.append(f"[cut: only the first {MAX_MATCHES} matches are shown]")
                break
        if partly_read:
            notes.append(f"[cut: huge or unreadable files not searched in full: {partly_read}]")
        return "\n".join([*(matches[:MAX_MATCHES] or ["[no matches]"]), *notes])

    def write_file(self, path: str, text: str, overwrite: bool = False) -> str:
        """Write a text file. One that exists is replaced only with overwrite."""
        file, data = self._inside(path), text.encode()
        if file.exists() and not (overwrite and file.is_file()):
            raise FileExistsError("that exists; only a file is replaced, and only with overwrite")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        return f"Wrote {len(data)} bytes to {self._name(file)}."

    def _inside(self, path: str | Path) -> Path:
        real = os.path.realpath(self._root / path)
        # `realpath` gives up at a loop of links, and may leave a later link unresolved.
        if os.path.realpath(real) != real or not Path(real).is_relative_to(self._root):
            raise PermissionError("that path is outside the folder")
        return Path(real)

    def _files(self, path: str) -> Iterator[tuple[str, Path]]:
        """Each regular file's name, and where it really is."""
        top = self._inside(path)
        top.stat()  # A missing folder is an error, not an empty one.
        if top.is_file():
            yield self._name(top), top
        for folder, subfolders, names in os.walk(top):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for name in sorted(name for name in names if not name.startswith(".")):
                listed = Path(folder, name)
                try:
                    file = self._inside(listed)
                except PermissionError:
                    continue
                if os.path.isfile(file):
                    yield self._name(listed), file

    def _name(self, file: Path) -> str:
        """A name on disk need not be valid text, but a message must be."""
        return os.fsencode(file.relative_to(self._root).as_posix()).decode(errors="replace")


def _text(file: Path, limit: int) -> str | None:
    """The start of a file, or None if it is binary."""
    with file.open("rb") as stream:
        data = stream.read(limit)
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    return None if "\0" in text else text.replace("\r\n", "\n").replace("\r", "\n")


def _matches(name: str, content: str, wanted: str) -> Iterator[str]:
    for number, line in enumerate(content.split("\n"), 1):
        if (at := line.lower().find(wanted)) >= 0:
            if len(line) > MAX_LINE:
                start = max(at - MAX_LINE // 2, 0)
                line = f"{line[start : start + MAX_LINE]} [cut from a longer line]"
            yield f"{name}:{number}: {line.strip()}"
