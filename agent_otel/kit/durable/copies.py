"""Temporal's sandbox builds its own copy of each agent, which must keep its original's hooks."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, Final

from ...core.internal import sandbox
from ..adapter import A, Adapter
from ..attachment import Attachment, Spans, joined
from ..patching import attach_lock

_CLONED_FROM: Final = "_agent_otel_cloned_from"

# `sys.modules` as it is outside the sandbox.
workers_modules: Mapping[str, Any] = {}

_workers_attachments: Final[weakref.WeakSet[Attachment]] = weakref.WeakSet()


class SandboxedAdapter(Adapter[A]):
    def instrument(self, target: Any, hooks: object, spans: Spans) -> Any:
        if sandbox.is_reimporting():
            return target  # This very line has instrumented the original.
        target = super().instrument(target, hooks, spans)
        if not sandbox.is_inside() and (attachment := self.own_attachment(target)) is not None:
            with attach_lock:
                _workers_attachments.add(attachment)
        return target

    def attachment_for(self, target: Any) -> Attachment | None:
        own = super().attachment_for(target)
        if not sandbox.is_inside() or own in _workers_attachments:
            return own
        source = vars(target).get(_CLONED_FROM, target)
        if (original := original_of(source)) is not source:
            return joined([own, super().attachment_for(original)])
        return joined([own, *self.attached(lambda agent: agent.name == source.name)])

    def pass_on(self, original: Any, copied: Any) -> None:
        super().pass_on(original, copied)
        if sandbox.is_inside() and not sandbox.is_reimporting():
            vars(copied)[_CLONED_FROM] = vars(original).get(_CLONED_FROM, original)

    def attached(self, selects: Callable[[Any], bool]) -> list[Attachment]:
        """The attachments of those agents, instrumented outside the sandbox, that it selects."""
        with attach_lock:
            every = list(_workers_attachments)
        return [a for a in every if a.active and self.accepts(a.target) and selects(a.target)]


def original_of(agent: Any) -> Any:
    """The worker's agent in the global that holds `agent` in the sandbox; else `agent`."""
    if sandbox.is_inside():
        for name, module in list(sys.modules.items()):
            workers = workers_modules.get("__main__" if name == "__temporal_main__" else name)
            if type(module) is ModuleType and workers is not None and workers is not module:
                for key, value in vars(module).items():
                    if value is agent and (original := vars(workers).get(key)) is not None:
                        return original
    return agent
