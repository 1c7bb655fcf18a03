"""A pytest plug-in that imports a framework as a release that has renamed some private names.

It must be loaded before the framework: `test_renames.py` runs it in a process of its own.
"""

import logging
import os
import re
from importlib.machinery import SourceFileLoader

import pytest

PACKAGES, NAMES = (os.environ[key].split() for key in ("RENAMED_IN", "RENAMED"))
# Files keep their names, so a module that shares a name with an attribute is still imported by it.
_USES = re.compile(rf"\b({'|'.join(NAMES)})\b(?! import )")
_MISSING = re.compile(r"has no (?:\w+[.:])*(\w+)")  # A name, or the last one of a seam's path.
_get_code = SourceFileLoader.get_code
_warned = set()


def get_code(loader, module):
    if module.startswith(tuple(PACKAGES)) and _USES.search(source := loader.get_source(module)):
        return loader.source_to_code(_USES.sub(r"\1_renamed", source), loader.get_filename(module))
    return _get_code(loader, module)


def note_warning(record):
    _warned.update(_MISSING.findall(record.getMessage()))
    return True


SourceFileLoader.get_code = get_code
# A missing seam is reported when the adapter loads, which may be before any test.
logging.getLogger("agent_otel").addFilter(note_warning)


@pytest.fixture(autouse=True)
def warns_once_at_most(caplog):
    yield
    said = "\n".join(record.getMessage() for record in caplog.get_records("call"))
    names = _MISSING.findall(said)
    assert len(names) == len(set(names))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"warned of {sorted(_warned)}")
