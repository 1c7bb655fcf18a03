"""The hooks and settings of one `instrument` call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final, Literal, Protocol, TypeAlias, TypeVar

from ..core import internal
from ..core.internal import Hooks, Operation, ProviderCall, Run, all_hooks, diagnostics, sandbox
from . import pickling
from .framework import Framework
from .patching import Patches
from .seams import Choice

Op = TypeVar("Op", bound=Operation)
Spans: TypeAlias = bool | Literal["except_model_calls"] | None

EXCEPT_MODEL_CALLS: Final = "except_model_calls"


class AdapterState(Protocol):
    """What attachments and runs read from their adapter."""

    framework: Framework
    choice: Choice
    limits: Mapping[type[Operation], Mapping[str, str]]
    patches: Patches
    everywhere: Attachment


class Attachment:
    def __init__(self, adapter: AdapterState) -> None:
        self.adapter = adapter
        self.hooks: Hooks = _AttachedHooks()
        self.spans: Spans = None
        # A callback that the framework cannot remove stays, and checks this.
        self.active = False
        self.target: object = None
        self.target_class: type | None = None
        self.is_unpickled = False
        self._has_run_hooks = False
        self._undo: list[Callable[[], object]] = []

    # It is kept on agents, which must stay fit to copy and to pickle.
    def __deepcopy__(self, memo: object) -> Attachment:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if pickling.is_packing.get():  # The hook would be given a second copy of the agent.
            raise TypeError("a hook refers to an instrumented agent")
        if not self.active:
            return type(None), ()
        packed = [pickling.pack(plugin) for plugin in self._plugins(self.hooks)]
        return _unpickle, (self.adapter.framework.adapter, self.target_class, packed, self.spans)

    def _plugins(self, hooks: Hooks) -> Iterator[Hooks]:
        """Those given for this agent, or for one that it is a copy of."""
        for plugin in () if hooks is self.adapter.everywhere.hooks else internal.plugins_of(hooks):
            if isinstance(plugin, _AttachedHooks):
                yield from self._plugins(plugin)
            else:
                yield plugin

    def inherit(self, original: Attachment) -> None:
        """Take on the hooks of the agent that this one is a copy of."""
        hooks: object = original.hooks
        if original.is_unpickled:  # Those that the user has given again are other objects now.
            given = _names(self.hooks)
            hooks = [each for each in self._plugins(original.hooks) if not _names(each) <= given]
        self.configure(hooks, original.spans if self.spans is None else None)

    def add(self, hooks: object, spans: Spans) -> None:
        """As `configure`, for a further `instrument` call, which may be one for each request."""
        before = {hook.identity: hook.name for hook in all_hooks(self.hooks)}
        self.configure(hooks, spans)
        added = [hook.name for hook in all_hooks(self.hooks) if hook.identity not in before]
        names = list(before.values())
        if added and (self._has_run_hooks or any(names.count(name) > 2 for name in added)):
            diagnostics.warn_once(
                "piling up",
                f"agent-otel: hooks are piling up: instrument() added {added[0]!r} to an agent "
                f"that has {len(before)} already, and all of them judge each of its runs. To give "
                "hooks to one call, put it inside `with ao.using(hooks=...)`",
            )

    def configure(self, hooks: object, spans: Spans) -> None:
        for plugin in hooks if isinstance(hooks, list | tuple) else [hooks]:
            if plugin is not None:
                self.hooks.add(plugin)
        self.spans = self.spans if spans is None else spans

    def run(self, name: str, input: Any = None, **details: Any) -> Run:
        """A run that has this attachment's hooks. `details` are arguments of `Run`."""
        self._has_run_hooks = next(all_hooks(self.hooks), None) is not None
        if internal.is_empty(internal.hooks) and not self._has_run_hooks:
            diagnostics.warn_once(
                "no hooks",
                "agent-otel: an instrumented agent is running, but nothing is recorded: "
                "call agent_otel.setup() or add hooks",
            )
        run = Run(name, input, hooks=self.hooks, **details)
        if self.spans == EXCEPT_MODEL_CALLS:
            run.state[EXCEPT_MODEL_CALLS] = True
        return self.prepare(run)

    def prepare(self, op: Op) -> Op:
        """Apply the framework's limits and `spans=` to an operation that has yet to open."""
        if limits := self.adapter.limits.get(type(op)):
            internal.add_limits(op, limits)
        if self.spans is False or (
            self.spans == EXCEPT_MODEL_CALLS and isinstance(op, ProviderCall)
        ):
            internal.leave_span_to_framework(op)
        return op

    def prepare_in_run(self, op: Operation) -> None:
        """As `prepare`, for a client's call that has just opened. Its run's `spans=` holds too."""
        self.prepare(op)
        if (run := op.run) is not None and self.spans is None:
            is_left = EXCEPT_MODEL_CALLS in run.state and isinstance(op, ProviderCall)
            if is_left or not internal.has_own_span(run):
                internal.leave_span_to_framework(op)

    async def perform(self, op: Operation, body: Callable[[Any], Any], wait: bool) -> Any:
        """Run `body(op)` under these hooks too, for a tool that a client calls in anyone's run."""
        internal.open_operation(op)
        self.prepare_in_run(op)
        if not internal.is_empty(self.hooks):
            internal.add_hooks(op, self.hooks)
        return await internal.phases.perform(op, body, wait)

    def on_detach(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def detach(self) -> None:
        self.active = False
        while self._undo:
            self._undo.pop()()
        self.hooks.clear()
        self.spans, self._has_run_hooks = None, False


class _AttachedHooks(Hooks):
    """An attachment's own collection, as against a plug-in that the user gave."""


def joined(attachments: list[Attachment | None]) -> Attachment | None:
    """One attachment with the hooks of all of these, and the `spans` of the first."""
    found = list(dict.fromkeys(filter(None, attachments)))
    if len(found) > 1 and (everywhere := found[0].adapter.everywhere) in found:
        found.remove(everywhere)  # The others include its hooks.
    if len(found) <= 1:
        return next(iter(found), None)
    union = Attachment(found[0].adapter)
    union.active, union.spans = True, found[0].spans
    for each in found:
        union.hooks.add(each.hooks)
    return union


def _names(hooks: Hooks) -> set[str]:
    return {hook.name for hook in all_hooks(hooks)}


def _unpickle(module: str, kind: type, packed: list[pickling.Packed], spans: Spans) -> object:
    adapter = sandbox.load(module).ADAPTER
    return adapter.restore_attachment(kind, [pickling.unpack(each) for each in packed], spans)
