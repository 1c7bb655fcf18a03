"""Operations in a Temporal workflow. Importing this module installs it."""

from __future__ import annotations

import asyncio
import copy
import dataclasses
import hashlib
import importlib
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from inspect import isawaitable
from typing import Any, Final

from temporalio import workflow

from ...core import internal
from ...core.internal import (
    Hook,
    HookError,
    Operation,
    SyncAsyncHook,
    background,
    is_from_hook,
    replay,
    sandbox,
)
from .. import private
from . import activities, copies, unless_replayed  # noqa: F401  # `activities` installs itself.

# The price list cannot be imported in the sandbox, and takes longer than a workflow may block.
_PRELOADED: Final = ("agent_otel.pricing", "genai_prices.data")
_PASSED_THROUGH: Final = ("agent_otel", "genai_prices")
_IMPORTER: Final = "temporalio.worker.workflow_sandbox._importer:Importer"

# For each workflow, which is its own event loop: how many operations of each sort it has opened.
_opened: Final[weakref.WeakKeyDictionary[object, Counter[str]]] = weakref.WeakKeyDictionary()


class _Workflows(replay.Engine):
    def adopt(self, op: Operation) -> None:
        internal.set_id(op, _same_id_in_each_replay(op))
        chain = internal.chain_of(op)
        internal.set_chain(
            op,
            chain._replace(
                on_start=unless_replayed(chain.on_start, self, _outside_the_workflow),
                before=tuple(map(_without_waiting, chain.before)),
                after=tuple(map(_without_waiting, chain.after)),
                on_end=unless_replayed(chain.on_end, self, _outside_the_workflow),
            ),
        )

    def is_replaying(self) -> bool:
        # Eviction counts as a replay. So does a worker's exit: another worker will go on from here.
        return not workflow.in_workflow() or bool(workflow.unsafe.is_replaying())

    def now_ns(self) -> int:
        return int(workflow.time_ns()) if workflow.in_workflow() else 0


def _same_id_in_each_replay(op: Operation) -> str:
    parent = op.parent
    within = (
        parent.id if parent and internal.engine_of(parent) is _ENGINE else workflow.info().run_id
    )
    sort = f"{within} {type(op).__name__} {op.name!r}"
    opened = _opened.setdefault(asyncio.get_running_loop(), Counter())
    opened[sort] += 1
    return hashlib.blake2b(f"{sort} {opened[sort]}".encode(), digest_size=8).hexdigest()


def _outside_the_workflow(watcher: Hook) -> Callable[[Operation], None]:
    """A replay skips watchers, so what they do must leave no mark on the workflow's history."""

    def call(op: Operation) -> None:
        with workflow.unsafe.sandbox_unrestricted(), workflow.unsafe.imports_passed_through():
            if isawaitable(work := watcher.fn(op)):
                background.submit(work, watcher.name, op, watcher.rule.on_error == "ignore")

    return call


def _without_waiting(guard: Hook) -> Hook:
    """A guard that waits for a person or for other runs would decide otherwise in a replay."""
    if not isinstance(guard.fn, SyncAsyncHook):
        return guard

    def refuse(op: Operation) -> None:
        raise HookError(
            f"the hook {guard.name!r} cannot wait in a Temporal workflow, where each replay must "
            "reach the same verdict; write a hook that waits for a signal or an activity"
        )

    hook = copy.copy(guard)
    hook.fn = hook.awaiting = refuse
    return hook


class _MatchingHooksErrors(type):
    def __instancecheck__(cls, error: object) -> bool:
        seen: set[int] = set()
        pending = [error]
        while pending:
            if isinstance(error := pending.pop(), Exception) and id(error) not in seen:
                if is_from_hook(error):
                    return True
                seen.add(id(error))
                pending += [error.__cause__, *getattr(error, "exceptions", ())]
        return False


class _RaisedByHook(Exception, metaclass=_MatchingHooksErrors):
    """Any decision or crash of a guard, however the framework has wrapped it."""


def _failing_on_hooks(create_instance: Any) -> Any:
    """Temporal retries a workflow task for ever, unless its exception is of a listed type."""

    def create(runner: Any, details: Any) -> Any:
        listed = [*details.worker_level_failure_exception_types, _RaisedByHook]
        return create_instance(
            runner, dataclasses.replace(details, worker_level_failure_exception_types=listed)
        )

    return create


def _noting_modules(create_instance: Any) -> Any:
    def create(runner: Any, details: Any) -> Any:
        copies.workers_modules = dict(sys.modules.copy())
        return create_instance(runner, details)

    return create


def _passing_us_through(is_passed_through: Any) -> Any:
    def answer(importer: Any, name: str) -> Any:
        return name.partition(".")[0] in _PASSED_THROUGH or is_passed_through(importer, name)

    return answer


def _unrestricted_for_us(import_: Any) -> Any:
    """What our functions import would be proxies, which also restrict our background threads."""

    def answer(importer: Any, name: str, globals: Any = None, *args: Any, **kwargs: Any) -> Any:
        caller = (globals or {}).get("__name__", "")
        if not caller.startswith("agent_otel.") or caller == sandbox.__name__:
            return import_(importer, name, globals, *args, **kwargs)
        with importer._unapplied():  # noqa: SLF001
            return importlib.__import__(name, globals, *args, **kwargs)

    return answer


_ENGINE: Final = _Workflows()
replay.engine_here = lambda: _ENGINE if workflow.in_workflow() else None
for _name in _PRELOADED:
    importlib.import_module(_name)
private.wrap(
    "temporalio.worker:UnsandboxedWorkflowRunner.create_instance",
    _failing_on_hooks,
    "a workflow that a guard stops is retried instead of failing",
)
private.wrap(
    "temporalio.worker.workflow_sandbox:SandboxedWorkflowRunner.create_instance",
    _noting_modules,
    "the sandbox's agents are known only by their names",
)
private.wrap(
    f"{_IMPORTER}.module_configured_passthrough",
    _passing_us_through,
    f"you must pass {' and '.join(_PASSED_THROUGH)} through the workflow sandbox",
)
if private.find(f"{_IMPORTER}._unapplied", _lost := "async watchers may fail in the sandbox"):
    private.wrap(f"{_IMPORTER}._import", _unrestricted_for_us, _lost)
