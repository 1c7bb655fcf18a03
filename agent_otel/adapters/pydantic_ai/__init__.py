"""Pydantic AI. Every way of running an agent goes through `Agent.iter`, which is wrapped.

A built agent cannot be given a capability and there is no global list, so the wrapper adds ours to
each run. `methods.py` sees what an older release's capabilities cannot, and `no_capability.py`
sees the rest in releases before 2.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from pydantic_ai import Agent, exceptions
from pydantic_ai.agent import WrapperAgent

from ...kit import (
    ALL_CALLS,
    Attachment,
    Feature,
    Route,
    Seam,
    Spans,
    joined,
    outcomes,
    refuse_unseen,
)
from ...kit.durable import support_temporal
from ...kit.durable.copies import SandboxedAdapter
from ...kit.seams import look_up
from ..frameworks import PYDANTIC_AI
from . import durable, methods, no_capability, outputs, sync_streams
from .recovery import support_recovery
from .run import PydanticRun

_CONTROL_FLOW: Final = {
    "ApprovalRequired": outcomes.PAUSED,
    "CallDeferred": outcomes.PAUSED,
    "SkipToolExecution": outcomes.OK,
    "UsageLimitExceeded": outcomes.STOPPED,
    "RunTimedOut": outcomes.STOPPED,
    "RunCancelled": outcomes.CANCELLED,
}
_ITER: Final = "pydantic_ai:Agent.iter"
_CAPABILITY: Final = "pydantic_ai.capabilities:AbstractCapability"
_REALTIME: Final = "pydantic_ai.agent:AbstractAgent.realtime"

for _name, _outcome in _CONTROL_FLOW.items():
    if hasattr(exceptions, _name):
        outcomes.register_control_flow(getattr(exceptions, _name), _outcome)
support_temporal()
support_recovery()


class PydanticAIAdapter(SandboxedAdapter[PydanticRun]):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent | WrapperAgent)

    def instrument(self, target: Any, hooks: object, spans: Spans) -> Any:
        super().instrument(_innermost(target), hooks, spans)
        return target

    def uninstrument(self, target: Any) -> Any:
        super().uninstrument(_innermost(target))
        return target

    def attachment_for(self, target: Any) -> Attachment | None:
        found = super().attachment_for(target)
        if PydanticRun.current() is None and durable.in_activity():
            # A sub-agent, in a tool whose caller's run is in the workflow.
            return joined([found, *self.attached(durable.is_caller_of_this_activity)])
        return found

    def features(self) -> list[Feature]:
        # A capability may define any method, so each one that must be called is a seam.
        hooks = [
            Seam("pydantic_ai:RunContext", parameters=("capabilities", "conversation_id")),
            *(Seam(f"{_CAPABILITY}.{name}") for name in ("wrap_run", "wrap_tool_execute")),
            Seam(f"{_CAPABILITY}.before_model_request"),
        ]
        newer_hooks = [
            Seam(f"{_CAPABILITY}.get_wrapper_model"),
            Seam(f"{_CAPABILITY}.prepare_model_request"),
            Seam("pydantic_ai.capabilities:BatchModelRequests"),
            Seam("pydantic_ai.durable_exec:BaseDurabilityCapability"),
        ]
        wrapped = methods.seams()
        iterate = Seam(_ITER, partial(self._wrap_iter, no_capability.iterate))
        routes = [
            Route([self._adding("full_capability"), *hooks, *newer_hooks]),
            Route([self._adding("capability"), *hooks, *wrapped], install=methods.patch_models),
            Route([iterate, *wrapped, no_capability.TOOLS], install=no_capability.install),
        ]
        # The first is called as each session opens; the second only once for them all.
        sessions = ("pydantic_ai:Agent._resolve_realtime_session", _REALTIME)
        return [
            Feature("runs and their calls", routes, sees=ALL_CALLS),
            Feature(
                "the refusal of guarded realtime sessions",
                [Route([Seam(path, self._wrap_realtime)]) for path in sessions],
                only_if=_REALTIME,
            ),
            outputs.FUNCTIONS,
            outputs.CHOICES,
            sync_streams.ENDINGS,
        ]

    def _adding(self, module: str) -> Seam:
        """Adds a module's capability. The module is imported only once its route is chosen."""

        def wrap(original: Any) -> Any:
            return self._wrap_iter(look_up(f"{__name__}.{module}:Capability").iterate, original)

        return Seam(_ITER, wrap, ("capabilities",))

    def _wrap_iter(self, iterate: Callable[..., Any], original: Any) -> Any:
        def wrapper(agent: Any, *args: Any, **options: Any) -> Any:
            if (attachment := self.attachment_for(agent)) is None:
                return original(agent, *args, **options)
            return iterate(attachment, original, agent, *args, **options)

        return wrapper

    def _wrap_realtime(self, original: Any) -> Any:
        def refuse_if_guarded(agent: Any, *args: Any, **options: Any) -> Any:
            if (attachment := self.attachment_for(_innermost(agent))) is not None:
                what = "a Pydantic AI realtime session"
                refuse_unseen(what, *ALL_CALLS, hooks=attachment.hooks)
            return original(agent, *args, **options)

        return refuse_if_guarded


def _innermost(agent: Any) -> Any:
    return _innermost(agent.wrapped) if isinstance(agent, WrapperAgent) else agent


ADAPTER: Final[PydanticAIAdapter] = PydanticAIAdapter(PYDANTIC_AI, PydanticRun)
