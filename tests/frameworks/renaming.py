"""A pytest plug-in that imports a framework as a release that has renamed some private names.

It must be loaded before the framework: `test_renames.py` runs it in a process of its own.
"""

import os
import re
from importlib.machinery import SourceFileLoader

import pytest

PACKAGES, NAMES = (os.environ[key].split() for key in ("RENAMED_IN", "RENAMED"))
_USES = re.compile(rf"\b({'|'.join(NAMES)})\b")
_get_code = SourceFileLoader.get_code
_warned = set()


def get_code(loader, module):
    if module.startswith(tuple(PACKAGES)) and _USES.search(source := loader.get_source(module)):
        return loader.source_to_code(_USES.sub(r"\1_renamed", source), loader.get_filename(module))
    return _get_code(loader, module)


SourceFileLoader.get_code = get_code


@pytest.fixture(autouse=True)
def warns_once_at_most(caplog):
    yield
    said = "\n".join(record.getMessage() for record in caplog.get_records("call"))
    names = re.findall(r"has no (\w+)", said)
    assert len(names) == len(set(names))
    _warned.update(names)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"warned of {sorted(_warned)}")
