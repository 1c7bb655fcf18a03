"""`Adapter`: attaches to agents, keeps their copies attached, and detaches."""

from __future__ import annotations

import dataclasses
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Final, Generic, TypeVar

from ..core.internal import ConfigError, Operation, Run, is_from_hook, refuse_if_guarded, sandbox
from .active_run import ActiveRun
from .attachment import Attachment, Spans
from .capabilities import ALL_CALLS, limits_from
from .framework import Framework
from .patching import Patches, Wrap, attach_lock
from .seams import Choice, Feature
from .wrappers import Translate, intercepting

A = TypeVar("A", bound=ActiveRun)
T = TypeVar("T")

# Keys in an agent's dictionary: its own attachment, and that of the agent that it is a copy of.
_OWN: Final = "_agent_otel_attachment"
_COPIED: Final = "_agent_otel_copied_attachment"


class Adapter(ABC, Generic[A]):
    """An adapter's module has one instance of a subclass, called `ADAPTER`.

    Its seams stay wrapped for as long as anything is attached. The wrappers see every agent, so
    they ask `begin_run` or `attachment_for` whether this one is instrumented.
    """

    loaded: ClassVar[dict[str, Adapter[Any]]] = {}

    limits: Mapping[type[Operation], Mapping[str, str]]

    def __init__(self, framework: Framework, run_class: type[A]) -> None:
        self.framework, self.run_class = framework, run_class
        self.patches = Patches()
        self.everywhere = Attachment(self)
        self._users = 0
        self.choose_routes()
        Adapter.loaded[framework.name] = self

    @abstractmethod
    def accepts(self, target: object) -> bool:
        """Whether `instrument` takes this object."""

    @abstractmethod
    def features(self) -> Sequence[Feature]: ...

    def choose_routes(self) -> None:
        """Resolve the seams. Raises `ConfigError` if no route sees this release's runs."""
        with attach_lock:
            self.patches.undo()
            self.choice = Choice(self.framework, self.features())
            self.limits = limits_from(self.choice.impossible)
            if self._users:
                self.choice.install(self.patches)

    # For wrappers

    def begin_run(self, agent: Any, name: str, input: Any = None, **details: Any) -> A | None:
        """A run that has yet to open, or None if `agent` is not instrumented."""
        if (attachment := self.attachment_for(agent)) is None:
            return None
        run = attachment.run(name, input, **{"instance": agent, **details})
        return self.run_class(attachment, run)

    def attachment_for(self, target: Any) -> Attachment | None:
        """The agent's own; else that of the run that calls it; else the process-wide one."""
        if own := self.own_attachment(target) or self.copied_attachment(target):
            return own
        if (outer := self.run_class.current()) is not None:
            return outer.attachment
        return self.everywhere if self.everywhere.active else None

    def intercept(
        self, kind: type[Operation], translate: Translate, is_async: bool | None = None
    ) -> Wrap:
        """Make each call of a function the operation that `translate` describes."""
        return intercepting(self.contained(kind, translate), is_async)

    def contained(
        self, kind: type[Operation], translate: Callable[..., T | None]
    ) -> Callable[..., T | None]:
        """If `translate` crashes, the call runs unrecorded, unless that would bypass a guard."""

        def translate_or_refuse(original: Any, /, *args: Any, **kwargs: Any) -> T | None:
            try:
                return translate(original, *args, **kwargs)
            except Exception as error:
                if is_from_hook(error) or is_from_hook(error.__cause__ or error):
                    raise
                self.framework.contain.report(error)
            # A lost run would take the guards of all its calls with it.
            attachment = self.attachment_for(args[0]) if kind is Run and args else None
            if kind is not Run or attachment is not None:
                refuse_if_guarded(
                    f"a call of {original.__name__} that the adapter could not read",
                    *(ALL_CALLS if kind is Run else (kind,)),
                    hooks=attachment.hooks if attachment else None,
                )
            return None

        return translate_or_refuse

    def copying(self, copy: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a method that copies an agent, so that the copy keeps its guards."""

        def copy_with_attachment(agent: Any, *args: Any, **kwargs: Any) -> Any:
            copied = copy(agent, *args, **kwargs)
            self.pass_on(agent, copied)
            return copied

        return copy_with_attachment

    def copied_attachment(self, target: Any) -> Attachment | None:
        return _attachment_in(target, _COPIED)

    # Override these three for agents whose dictionary cannot hold the attachment.

    def own_attachment(self, target: Any) -> Attachment | None:
        return _attachment_in(target, _OWN)

    def remember(self, target: Any, attachment: Attachment) -> None:
        vars(target)[_OWN], attachment.target = attachment, target
        attachment.on_detach(lambda: vars(target).pop(_OWN, None))

    def pass_on(self, original: Any, copied: Any) -> None:
        if attachment := self.own_attachment(original) or _attachment_in(original, _COPIED):
            self.mark_as_copy(copied, attachment)

    def mark_as_copy(self, copied: Any, attachment: Attachment) -> None:
        vars(copied)[_COPIED] = attachment

    # Attaching

    def instrument(self, target: Any, hooks: object, spans: Spans) -> Any:
        with attach_lock:
            _part_from_original(target)
            if (attachment := self.own_attachment(target)) is not None:
                attachment.add(hooks, spans)
                return target
            attachment = self._new_attachment(type(target), hooks, spans)
            attached = self.attach(target, attachment)
            self.remember(attached, attachment)
            return attached

    def attach(self, target: Any, attachment: Attachment) -> Any:
        """Attach to one agent, and return the object to use."""
        if (copied := _attachment_in(target, _COPIED)) is not None:
            attachment.inherit(copied)
        self.activate(attachment)
        return target

    def uninstrument(self, target: Any) -> Any:
        with attach_lock:
            _part_from_original(target)
            vars(target).pop(_COPIED, None)
            if (attachment := self.own_attachment(target)) is not None:
                attachment.detach()
        return target

    def instrument_everywhere(self, hooks: object, spans: Spans) -> None:
        with attach_lock:
            self.everywhere.add(hooks, spans)
            if not self.everywhere.active:
                self.activate(self.everywhere)
                self.everywhere.active = True

    def uninstrument_everywhere(self) -> None:
        with attach_lock:
            self.everywhere.detach()

    def restore_attachment(self, kind: type, hooks: object, spans: Spans) -> Attachment:
        """For an agent that is being unpickled."""
        with attach_lock:
            attachment = self._new_attachment(kind, hooks, spans)
            attachment.is_unpickled = True
            self.activate(attachment)
        return attachment

    def activate(self, attachment: Attachment) -> None:
        """Keep the seams wrapped until `attachment` is detached."""
        if not self._users:
            try:
                self.choice.install(self.patches)
            except Exception as error:
                self.patches.undo()
                raise _unsupported(self.framework, error) from error
        self._users += 1
        attachment.on_detach(self._release)
        if (kind := attachment.target_class) and dataclasses.is_dataclass(kind):
            self.patches.patch_once(kind, "__init__", self._replacing)

    def _release(self) -> None:
        self._users -= 1
        if not self._users:
            self.patches.undo()

    def _new_attachment(self, kind: type, hooks: object, spans: Spans) -> Attachment:
        attachment = Attachment(self)
        attachment.configure(self.everywhere.hooks, self.everywhere.spans)
        attachment.configure(hooks, spans)
        attachment.active, attachment.target_class = True, kind
        return attachment

    def _replacing(self, initialise: Callable[..., None]) -> Callable[..., None]:
        """`dataclasses.replace` calls only `__init__`, and passes only fields.

        It cannot be wrapped itself, as programs import it by name. Its frame has the original.
        """

        def initialise_with_attachment(agent: Any, /, *args: Any, **kwargs: Any) -> None:
            initialise(agent, *args, **kwargs)
            caller = sys._getframe(1)  # noqa: SLF001
            if caller.f_globals is vars(dataclasses):
                self.pass_on(caller.f_locals.get(caller.f_code.co_varnames[0]), agent)

        return initialise_with_attachment


def _attachment_in(agent: Any, key: str) -> Attachment | None:
    attachment: Attachment | None = getattr(agent, "__dict__", {}).get(key)
    return attachment if attachment is not None and attachment.active else None


def _part_from_original(agent: Any) -> None:
    """`copy.copy` shares the attachment, but what is done to a copy must not reach its original."""
    shared = vars(agent).get(_OWN)
    if shared is not None and shared.target is not agent:
        vars(agent)[_COPIED] = vars(agent).pop(_OWN)


def adapter_for(framework: Framework) -> Adapter[Any]:
    """Import a framework's adapter. Raises `ConfigError` if it cannot see this release's runs."""
    if framework.name not in Adapter.loaded:
        framework.check_version()
        try:
            Adapter.loaded[framework.name] = sandbox.load(framework.adapter).ADAPTER
        except ConfigError:
            raise
        except Exception as error:  # Such as a name that the adapter imports, and that has moved.
            raise _unsupported(framework, error) from error
    return Adapter.loaded[framework.name]


def _unsupported(framework: Framework, error: Exception) -> ConfigError:
    return ConfigError(
        f"agent-otel does not work with this release of {framework.title} "
        f"({type(error).__name__}: {error})"
    )
