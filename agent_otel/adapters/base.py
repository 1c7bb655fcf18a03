"""What all adapters share: attaching once, undoing it, and containing their own mistakes."""

from __future__ import annotations

import functools
import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Final, Literal, TypeAlias, TypeVar, cast

from ..core.internal import (
    ConfigError,
    Hooks,
    ModelCall,
    Operation,
    Run,
    Signal,
    diagnostics,
    sandbox,
)
from ..core.internal import hooks as process_wide_hooks
from . import pickling
from .capabilities import obstacles
from .frameworks import FRAMEWORKS, Framework

F = TypeVar("F", bound=Callable[..., Any])
Op = TypeVar("Op", bound=Operation)
Spans: TypeAlias = bool | Literal["except_model_calls"] | None

EXCEPT_MODEL_CALLS: Final = "except_model_calls"
_KEY: Final = "_agent_otel_attachment"
_ABSENT: Final = object()
_attaching: Final = threading.RLock()


class UnknownTool(Exception):
    """The `error.type` of a call to a tool that the model invented."""


class InvalidArguments(Exception):
    """The `error.type` of a call that the framework refused without raising anything itself."""


def refusal(rejection: Signal) -> str:
    """What the model is told in place of a rejected tool's result."""
    return f"This tool call was rejected: {rejection.reason}"


class Attachment:
    """One `instrument` call's settings, and how to undo it."""

    def __init__(self, adapter: Adapter) -> None:
        self.hooks: Hooks = _AttachedHooks()
        self.spans: Spans = None
        # What cannot be removed from a framework stays, and checks this.
        self.active = False
        self.target: object = None
        self.target_class: type | None = None
        self.is_unpickled = False
        self._has_run_hooks = False
        self._adapter = adapter
        self._undo: list[Callable[[], object]] = []

    # It is kept on agents, which must stay fit to copy and to pickle.
    def __deepcopy__(self, memo: object) -> Attachment:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if pickling.is_packing.get():  # A copy of the agent would be left in the hook's hands.
            raise TypeError("a hook refers to an instrumented agent")
        if not self.active:
            return type(None), ()
        packed = [pickling.pack(plugin) for plugin in self._plugins(self.hooks)]
        return _unpickled, (self._adapter.framework.name, self.target_class, packed, self.spans)

    def _plugins(self, hooks: Hooks) -> Iterator[Hooks]:
        """Those given for this agent, or for one that it is a copy of."""
        for entry in hooks._entries if hooks is not self._adapter.everywhere.hooks else ():
            if isinstance(entry.item, _AttachedHooks):
                yield from self._plugins(entry.item)
            elif isinstance(entry.item, Hooks):
                yield entry.item

    def inherit(self, original: Attachment) -> None:
        """Take on the hooks of the agent that this one is a copy of."""
        hooks: object = original.hooks
        if original.is_unpickled:  # Those that the user has given again are other objects now.
            given = _names(self.hooks)
            hooks = [each for each in self._plugins(original.hooks) if not _names(each) <= given]
        self.configure(hooks, original.spans if self.spans is None else None)

    def add(self, hooks: object, spans: Spans) -> None:
        """As `configure`, for a further `instrument` call, which may be one for each request."""
        before = {hook.identity: hook.name for _, hook in self.hooks._flatten()}
        self.configure(hooks, spans)
        added = [hook.name for _, hook in self.hooks._flatten() if hook.identity not in before]
        names = list(before.values())
        if added and (self._has_run_hooks or any(names.count(name) > 2 for name in added)):
            diagnostics.warn_once(
                "piling up",
                f"agent-otel: hooks are piling up: instrument() added {added[0]!r} to an agent "
                f"that has {len(before)} already, and all of them judge each of its runs. To give "
                "hooks to one call, put it inside `with ao.Run(name, hooks=...)`",
            )

    def configure(self, hooks: object, spans: Spans) -> None:
        for plugin in hooks if isinstance(hooks, list | tuple) else [hooks]:
            if plugin is not None:
                self.hooks.add(plugin)
        self.spans = self.spans if spans is None else spans

    def run(self, name: str, input: Any = None, **details: Any) -> Run:
        """A run that has this attachment's hooks."""
        self._has_run_hooks = next(self.hooks._flatten(), None) is not None
        if not (process_wide_hooks._entries or self._has_run_hooks):
            diagnostics.warn_once(
                "unheard",
                "agent-otel: an instrumented agent is running, but nothing is recorded: "
                "call agent_otel.setup() or add hooks",
            )
        return self.prepare(Run(name, input, hooks=self.hooks, **details))

    def prepare(self, op: Op) -> Op:
        """Tell an operation, before it opens, what this framework cannot do to it."""
        op._limits = self._adapter.obstacles.get(type(op), op._limits)
        is_left_to_others = self.spans == EXCEPT_MODEL_CALLS and isinstance(op, ModelCall)
        op._own_span = self.spans is not False and not is_left_to_others
        return op

    def on_detach(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def patch(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        """Replace a method of an instance, a class or a module with `wrap(original)`."""
        original = getattr(owner, name)
        own = vars(owner).get(name, _ABSENT)
        wrapper: Any = functools.update_wrapper(wrap(original), original)
        wrapper = staticmethod(wrapper) if isinstance(own, staticmethod) else wrapper
        _put(owner, name, wrapper)

        def restore() -> None:
            # Whoever wrapped it after us keeps their wrapper, with ours inactive inside it.
            if vars(owner).get(name) is wrapper:
                _put(owner, name, own)

        self.on_detach(restore)

    def detach(self) -> None:
        self.active = False
        while self._undo:
            self._undo.pop()()
        self.hooks.clear()
        self.spans, self._has_run_hooks = None, False


class _AttachedHooks(Hooks):
    """An attachment's own collection, as against a plug-in that the user gave."""


def _names(hooks: Hooks) -> set[str]:
    return {hook.name for _, hook in hooks._flatten()}


def _unpickled(name: str, kind: type, packed: list[pickling.Packed], spans: Spans) -> Attachment:
    [framework] = [framework for framework in FRAMEWORKS if framework.name == name]
    adapter = adapter_for(framework)
    with _attaching:
        attachment = adapter.new_attachment(kind, [pickling.unpack(each) for each in packed], spans)
        attachment.is_unpickled = True
        adapter.attach_everywhere(attachment)
    return attachment


def _put(owner: Any, name: str, value: Any) -> None:
    # An instance's own dictionary, because validating models refuse names that are not fields.
    if isinstance(owner, type):
        delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)
    elif value is _ABSENT:
        del vars(owner)[name]
    else:
        vars(owner)[name] = value


class Adapter(ABC):
    """Each adapter module has a subclass of this, and an instance of it called `ADAPTER`."""

    loaded: ClassVar[dict[str, Adapter]] = {}

    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.obstacles = obstacles(framework.impossible)
        self.everywhere = Attachment(self)
        self.contain = Containment(f"{framework.name} adapter")
        Adapter.loaded[framework.name] = self

    @abstractmethod
    def accepts(self, target: object) -> bool: ...

    @abstractmethod
    def attach(self, target: Any, attachment: Attachment) -> Any:
        """Attach to one agent, and return the object to use."""

    @abstractmethod
    def attach_everywhere(self, attachment: Attachment) -> None:
        """Attach to all agents. One that is also attached by itself must still count once."""

    def own_attachment(self, target: Any) -> Attachment | None:
        """Override this and `remember` for targets whose dictionary cannot be used."""
        attachment: Attachment | None = getattr(target, "__dict__", {}).get(_KEY)
        return attachment if attachment is not None and attachment.active else None

    def remember(self, target: Any, attachment: Attachment) -> None:
        vars(target)[_KEY], attachment.target = attachment, target
        attachment.on_detach(lambda: vars(target).pop(_KEY, None))

    def attachment_for(self, target: Any) -> Attachment | None:
        """The agent's own attachment, else the process-wide one, else None."""
        return self.own_attachment(target) or (self.everywhere if self.everywhere.active else None)

    def new_attachment(self, kind: type, hooks: object, spans: Spans) -> Attachment:
        attachment = Attachment(self)
        attachment.configure(self.everywhere.hooks, self.everywhere.spans)
        attachment.configure(hooks, spans)
        attachment.active, attachment.target_class = True, kind
        return attachment

    def instrument(self, target: Any, hooks: object, spans: Spans) -> Any:
        with _attaching:
            attachment = self.own_attachment(target)
            if attachment is not None:
                attachment.add(hooks, spans)
                return target
            attachment = self.new_attachment(type(target), hooks, spans)
            attached = self.attach(target, attachment)
            self.remember(attached, attachment)
            return attached

    def uninstrument(self, target: Any) -> Any:
        with _attaching:
            if (attachment := self.own_attachment(target)) is not None:
                attachment.detach()
        return target

    def instrument_everywhere(self, hooks: object, spans: Spans) -> None:
        with _attaching:
            self.everywhere.add(hooks, spans)
            if not self.everywhere.active:
                self.everywhere.active = True
                self.attach_everywhere(self.everywhere)

    def uninstrument_everywhere(self) -> None:
        with _attaching:
            self.everywhere.detach()


class Containment:
    """Keeps a mistake in translation out of the framework: it is logged once and counted.

    Use it as `with contain:` or `@contain`, but not around a call that runs the user's guards,
    whose exceptions must get through.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            diagnostics.report_crash(self._name, error)
        return isinstance(error, Exception)

    def __call__(self, fn: F) -> F:
        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await fn(*args, **kwargs)

        def function(*args: Any, **kwargs: Any) -> Any:
            with self:
                return fn(*args, **kwargs)

        wrapper = coroutine if inspect.iscoroutinefunction(fn) else function
        return cast(F, functools.update_wrapper(wrapper, fn))


def adapter_for(framework: Framework) -> Adapter:
    if framework.name not in Adapter.loaded:
        framework.check_version()
        try:
            sandbox.load(f"{__package__}.{framework.name}")
        except ConfigError:
            raise
        except Exception as error:  # Such as a name that the adapter imports, and that has moved.
            raise ConfigError(
                f"agent-otel does not work with this release of {framework.title} "
                f"({type(error).__name__}: {error})"
            ) from error
    return Adapter.loaded[framework.name]
