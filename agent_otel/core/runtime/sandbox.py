"""Temporal's sandbox imports a workflow's modules afresh for each run and each replay.

A second copy of us would have none of the worker's hooks, so the sandbox is given the worker's.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any, Final

_PACKAGE: Final = __name__.partition(".")[0]


def _workflow() -> Any:
    """`temporalio.workflow`, if this thread is in the sandbox, which replaces `sys.modules`."""
    if not type(sys.modules).__module__.startswith("temporalio."):
        return None
    workflow = __import__("temporalio.workflow", fromlist=["unsafe"])
    return workflow if workflow.unsafe.in_sandbox() else None


def is_inside() -> bool:
    return _workflow() is not None


def is_reimporting() -> bool:
    """Whether this is module-level code that the worker has already run outside the sandbox."""
    return (workflow := _workflow()) is not None and not workflow.in_workflow()


def load(name: str) -> ModuleType:
    """Import one of our modules. In the sandbox, `import_module` alone would make a copy."""
    if (workflow := _workflow()) is not None:
        with workflow.unsafe.imports_passed_through():
            for each in (f"{_PACKAGE}.kit.durable.temporal", name):
                __import__(each)
    return import_module(name)


def replace_copy() -> None:
    """If the sandbox has just imported a copy of this package, put the worker's in its place."""
    if (workflow := _workflow()) is not None and not workflow.unsafe.is_imports_passed_through():
        for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
            del sys.modules[name]
        # The import under way may be of this submodule, and would go on to make a copy of it.
        load(f"{_PACKAGE}.policies")
