"""What a framework may make impossible, and which hooks then fail closed."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import Final

from ..core.internal import ModelCall, Operation, Plan, Run, Step, ToolCall

ALL_CALLS: Final = (Run, Step, ModelCall, ToolCall)


class Capability(Enum):
    TOKENS = "Count input and output tokens"
    CACHED_TOKENS = "Count cached tokens"
    REASONING_TOKENS = "Count reasoning tokens"
    TOOL_CONTEXT = "Make your own span in a tool its child"
    STEPS = "Report each turn as a `Step`"
    SUB_AGENTS = "Follow sub-agents that you did not instrument"
    PAUSE = "Report a pause for approval"
    REJECT_TOOL = "Reject a tool call"
    REWRITE_ARGS = "Rewrite a tool's arguments"
    REWRITE_RESULT = "Rewrite or reject a tool's result"
    WRAP_TOOL = "Wrap a tool call with `around`"
    REJECT_MODEL_CALL = "Reject a model call"
    REWRITE_MESSAGES = "Rewrite a model call's messages"
    REWRITE_RESPONSE = "Rewrite or reject a model's response"
    WRAP_MODEL_CALL = "Wrap a model call with `around`"
    REJECT_STEP = "Reject a step"
    REWRITE_STEP = "Rewrite a step"
    REWRITE_RUN = "Rewrite a run's input or output"
    STOP = "Stop a run"


# For each capability, the operation it concerns and its keys for `limit`.
_KEYS: Final[Mapping[Capability, tuple[type[Operation], tuple[str, ...]]]] = {
    Capability.REJECT_TOOL: (ToolCall, ("before",)),
    Capability.REWRITE_ARGS: (ToolCall, ("args",)),
    Capability.REWRITE_RESULT: (ToolCall, ("output", "after")),
    Capability.WRAP_TOOL: (ToolCall, ("around",)),
    Capability.REJECT_MODEL_CALL: (ModelCall, ("before",)),
    Capability.REWRITE_MESSAGES: (ModelCall, ("messages",)),
    Capability.REWRITE_RESPONSE: (ModelCall, ("output", "after")),
    Capability.WRAP_MODEL_CALL: (ModelCall, ("around",)),
    Capability.REJECT_STEP: (Step, ("after",)),
    Capability.REWRITE_STEP: (Step, ("messages", "output")),
    Capability.REWRITE_RUN: (Run, ("input", "args", "output")),
    Capability.STOP: (Operation, ("stop",)),
}


def limits_from(impossible: Mapping[Capability, str]) -> dict[type[Operation], dict[str, str]]:
    """For each class of operation, the keys that hooks cannot use, with the reasons."""
    return {
        kind: {
            key: impossible[capability]
            for capability, (concerns, keys) in _KEYS.items()
            if capability in impossible and issubclass(kind, concerns)
            for key in keys
        }
        for kind in (Run, Step, Plan, ModelCall, ToolCall)
    }
