"""For frameworks whose agents can only be reached through code that they all share."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from importlib import import_module
from typing import Any, Final, NamedTuple

from ..core.internal import ConfigError
from .base import _KEY, Adapter, Attachment, Spans, _attaching
from .frameworks import Framework

_COPIED: Final = "_agent_otel_copied_attachment"


class Seam(NamedTuple):
    """A function to wrap, as `module:Class.name`, and the parameters that the wrapper reads."""

    path: str
    wrap: Callable[[Any], Any]
    parameters: tuple[str, ...] = ()


class PatchingAdapter(Adapter):
    """Keeps its seams wrapped for as long as anything is attached.

    The wrappers see every agent, so they ask `attachment_for` whether this one is watched.
    """

    def __init__(self, framework: Framework) -> None:
        # All or nothing: a release that has moved one seam must not run half guarded.
        self._seams = [(*_find(seam, framework), seam.wrap) for seam in self.seams()]
        super().__init__(framework)
        self.patches = Attachment(self)
        self._users = 0
        self._dataclasses: set[type] = set()

    @abstractmethod
    def seams(self) -> list[Seam]: ...

    def attach(self, target: Any, attachment: Attachment) -> Any:
        if (copied := _copied_attachment(target)) is not None:
            attachment.inherit(copied)
        self.attach_everywhere(attachment)
        return target

    def attach_everywhere(self, attachment: Attachment) -> None:
        if not self._users:
            for owner, name, wrap in self._seams:
                self.patches.patch(owner, name, wrap)
        self._users += 1
        attachment.on_detach(self._release)
        kind = attachment.target_class
        if kind and dataclasses.is_dataclass(kind) and kind not in self._dataclasses:
            self._dataclasses.add(kind)
            self.patches.patch(kind, "__init__", self._replacing)
            self.patches.on_detach(self._dataclasses.clear)

    def attachment_for(self, target: Any) -> Attachment | None:
        own = self.own_attachment(target) or _copied_attachment(target)
        return own or super().attachment_for(target)

    def instrument(self, target: Any, hooks: object, spans: Spans) -> Any:
        _part_from_original(target)
        return super().instrument(target, hooks, spans)

    def uninstrument(self, target: Any) -> Any:
        _part_from_original(target)
        vars(target).pop(_COPIED, None)
        return super().uninstrument(target)

    def copying(self, copy: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a method that copies an agent, so that the copy does not slip its guards."""

        def copy_with_attachment(agent: Any, *args: Any, **kwargs: Any) -> Any:
            copied = copy(agent, *args, **kwargs)
            self._pass_on(agent, copied)
            return copied

        return copy_with_attachment

    def _replacing(self, initialise: Callable[..., None]) -> Callable[..., None]:
        """`dataclasses.replace` calls nothing of the agent's but this, and passes only fields.

        It cannot be wrapped itself, as programs import it by name. Its frame has the original.
        """

        def initialise_with_attachment(agent: Any, /, *args: Any, **kwargs: Any) -> None:
            initialise(agent, *args, **kwargs)
            caller = sys._getframe(1)
            if caller.f_globals is vars(dataclasses):
                self._pass_on(caller.f_locals.get(caller.f_code.co_varnames[0]), agent)

        return initialise_with_attachment

    def _pass_on(self, original: Any, copied: Any) -> None:
        if attachment := self.own_attachment(original) or _copied_attachment(original):
            vars(copied)[_COPIED] = attachment

    def _release(self) -> None:
        self._users -= 1
        if not self._users:
            self.patches.detach()


def _part_from_original(agent: Any) -> None:
    """`copy.copy` shares the attachment, but what is done to a copy must not reach its original."""
    with _attaching:
        shared = vars(agent).get(_KEY)
        if shared is not None and shared.target is not agent:
            vars(agent)[_COPIED] = vars(agent).pop(_KEY)


def _copied_attachment(agent: Any) -> Attachment | None:
    attachment: Attachment | None = getattr(agent, "__dict__", {}).get(_COPIED)
    return attachment if attachment is not None and attachment.active else None


def _find(seam: Seam, framework: Framework) -> tuple[Any, str]:
    module, _, path = seam.path.partition(":")
    *outer, name = path.split(".")
    with suppress(ImportError, AttributeError):
        owner = reduce(getattr, outer, import_module(module))
        if inspect.signature(getattr(owner, name)).parameters.keys() >= set(seam.parameters):
            return owner, name
    if framework.distribution is None:
        raise ConfigError(f"this {framework.title} has changed {seam.path}: upgrade agent-otel")
    raise ConfigError(
        f"{framework.distribution} {framework.version()} has changed {seam.path}: "
        f"upgrade agent-otel, or use {framework.distribution} {framework.floor}"
    )
