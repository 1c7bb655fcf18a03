"""Steps, plans, retrievals, tool calls and actions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ..errors import Stop
from ..lifecycle.edits import copied_on_read
from ..responses.reader import field
from . import unbound
from .base import Operation, totals_lock


class Step(Operation):
    """One turn of the loop. Set `final` when the agent means to finish with it."""

    __slots__ = ("_messages", "final", "index")
    _only_name = "step"
    _inputs = ("messages",)
    _copied_on_read = "messages"
    messages: Any = copied_on_read("messages")

    def __init__(
        self,
        messages: Any = None,
        *,
        parent: Operation | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__("step", parent, attributes)
        self.messages = messages
        self.index = 0
        self.final = False

    def _join(self) -> None:
        if (run := self._run) is not None:
            with totals_lock:
                self.index = run._steps
                run._steps += 1

    def _count(self) -> None:
        if self._run is not None:
            with totals_lock:
                for run in self._run._and_outer_runs():
                    run.step_count += 1


class Plan(Operation):
    """Making a plan. Critics and approval gates are `after(Plan)` hooks."""

    __slots__ = ("attempt", "reasoning", "steps")
    _only_name = "plan"
    _outputs = ("steps", "output")

    def __init__(
        self, *, parent: Operation | None = None, attributes: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__("plan", parent, attributes)
        self.steps: list[Any] = []
        self.reasoning: str | None = None
        self.attempt = 1

    def _join(self) -> None:
        if (run := self._run) is not None:
            with totals_lock:
                self.attempt = run._plans = run._plans + 1


class Retrieval(Operation):
    """One search of a data source, which `name` identifies. `output` is the list of documents."""

    __slots__ = ("query",)
    _inputs = ("query",)

    def __init__(
        self,
        name: str,
        query: Any = None,
        *,
        parent: Operation | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, parent, attributes)
        self.query = query
        self._is_request = True


class _Invocation(Operation):
    """An operation with arguments, perhaps a call of a function or a method."""

    __slots__ = ("args", "function", "instance")
    _inputs = ("args",)

    args: dict[str, Any]
    function: Callable[..., Any] | None
    instance: Any


class ToolCall(_Invocation):
    """One use of a tool. `args` may be given as a mapping or as a model's JSON text."""

    __slots__ = ("_awaits_function", "_is_decorated", "_is_served", "call_id")

    def __init__(
        self,
        name: str,
        args: Any = None,
        call_id: str | None = None,
        *,
        parent: Operation | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, parent, attributes)
        self.args = as_arguments(args)
        self.call_id = call_id
        self.instance = self.function = None
        self._is_decorated = False
        self._is_served = False  # Whether a server runs it for a caller. Its run is then unseen.
        # Whether the body is running, and has yet to reach an `@tool` function that is this call.
        self._awaits_function = False

    def _owners(self) -> tuple[Any, ...]:
        return (self.instance, *super()._owners())

    def _join(self) -> None:
        if self._run is None:
            unbound.warn_if_escaped(self)

    def _begin_attempt(self) -> None:
        super()._begin_attempt()
        self._awaits_function = not self._is_decorated

    def _count(self) -> None:
        if self._run is not None:
            with totals_lock:
                self._run._tool_calls += 1

    def _check_output(self) -> None:
        # The Model Context Protocol returns failures as values.
        output = self.output
        is_result = type(output) is dict or type(output).__name__ == "CallToolResult"
        # Reading the older name first would make FastMCP warn.
        if is_result and field(output, "is_error", "isError") is True:
            self.fail(self.text)


class Action(_Invocation):
    """Anything else worth a span or a veto: a hookable method, a compaction, a permission."""

    __slots__ = ()

    def __init__(
        self,
        name: str,
        args: Any = None,
        *,
        instance: Any = None,
        function: Callable[..., Any] | None = None,
        parent: Operation | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, parent, attributes)
        self.args = as_arguments(args)
        self.instance = instance
        self.function = function

    def _owners(self) -> tuple[Any, ...]:
        return super()._owners() if self.instance is None else (self.instance,)

    def _active_stop(self) -> Stop | None:
        return None  # A stopped run may still clean up.


def as_arguments(value: Any) -> dict[str, Any]:
    if type(value) is dict:
        return value.copy()
    try:
        if isinstance(value, (dict, Mapping)):
            return dict(value)
        if value is None or (isinstance(value, str) and not value):
            return {}
        if isinstance(value, str) and value.lstrip().startswith("{"):
            import json

            return dict(json.loads(value))
    except Exception:  # Not JSON, or a proxy on which even isinstance raises.
        pass
    return {"input": value}
