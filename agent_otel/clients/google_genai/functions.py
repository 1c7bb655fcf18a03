"""Makes each function that automatic function calling runs a `ToolCall`.

The SDK turns every exception of a function into text for the model, a `Stop` too. So hooks stand
outside its dispatcher, which is given one call at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any

from google.genai import types

from ...kit import (
    Attachment,
    Feature,
    Reject,
    Route,
    Seam,
    Stop,
    ToolCall,
    outcomes,
    refusal,
    run_sync,
)
from .entries import calling


class ToolError(Exception):
    """The `error.type` of a call that failed outside the function, or on an MCP server."""


def feature() -> Feature:
    path = "google.genai._extra_utils:get_function_response_parts"
    arguments = ("response", "function_map")
    seams = [Seam(path, _dispatching, arguments), Seam(f"{path}_async", _adispatching, arguments)]
    return Feature("automatic function calls", [Route(seams)], sees=(ToolCall,))


def _dispatching(dispatch: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(response: Any, function_map: Any, *args: Any, **kwargs: Any) -> Any:
        def one(response: Any, functions: Any) -> Any:
            return dispatch(response, functions, *args, **kwargs)

        if (attachment := calling.get()) is None:
            return one(response, function_map)
        return run_sync(_answer(attachment, one, response, function_map, False))

    return wrapper


def _adispatching(dispatch: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(response: Any, function_map: Any, *args: Any, **kwargs: Any) -> Any:
        def one(response: Any, functions: Any) -> Any:
            return dispatch(response, functions, *args, **kwargs)

        if (attachment := calling.get()) is None:
            return await one(response, function_map)
        return await _answer(attachment, one, response, function_map, True)

    return wrapper


async def _answer(
    attachment: Attachment, dispatch: Any, response: Any, functions: Any, wait: bool
) -> list[Any]:
    content = response.candidates[0].content if response.candidates else None
    answers = []
    for part in (content and content.parts) or ():
        if (asked := part.function_call) and asked.name is not None:
            answers += await _FunctionCall(asked, dispatch, functions).run(attachment, wait)
    return answers


class _FunctionCall:
    def __init__(self, asked: Any, dispatch: Any, functions: dict[str, Any]) -> None:
        self._asked, self._dispatch, self._functions = asked, dispatch, functions
        self._raised: Exception | None = None
        # For each attempt: its result or its exception, and the parts that the SDK made of that.
        self._attempts: list[tuple[Any, list[Any]]] = []

    async def run(self, attachment: Attachment, wait: bool) -> list[Any]:
        asked = self._asked
        op = ToolCall(asked.name, dict(asked.args or {}), asked.id)
        op.function = self._functions.get(asked.name)
        try:
            output = await attachment.perform(op, self._body if wait else self._body_sync, wait)
        except Exception as error:
            if isinstance(error, Reject) and op.outcome == outcomes.REJECTED:
                return [self._part({"error": refusal(error)})]
            if isinstance(error, Stop) or (parts := self._parts_for(error)) is None:
                raise
            return parts
        parts = self._parts_for(output)
        return [self._part({"result": output})] if parts is None else parts

    def _body_sync(self, op: ToolCall) -> Any:
        return self._take(self._send(op))

    async def _body(self, op: ToolCall) -> Any:
        return self._take(await self._send(op))

    def _send(self, op: ToolCall) -> Any:
        asked, functions, self._raised = self._asked, self._functions, None
        if op.args or asked.args is not None:
            asked = asked.model_copy(update={"args": op.args})
        if callable(function := functions.get(asked.name)):
            functions = {**functions, asked.name: self._noting(function)}
        content = types.Content(role="model", parts=[types.Part(function_call=asked)])
        response = types.GenerateContentResponse(candidates=[types.Candidate(content=content)])
        return self._dispatch(response, functions)

    def _take(self, parts: list[Any]) -> Any:
        answer = parts[0].function_response.response if parts else {}
        if "error" not in answer:
            self._attempts.append((answer.get("result"), parts))
            return answer.get("result")
        error = self._raised or ToolError(answer["error"])
        self._attempts.append((error, parts))
        raise error

    def _parts_for(self, ending: Any) -> list[Any] | None:
        return next((parts for each, parts in reversed(self._attempts) if each is ending), None)

    def _part(self, answer: dict[str, Any]) -> Any:
        name, id = self._asked.name, self._asked.id
        return types.Part(
            function_response=types.FunctionResponse(id=id, name=name, response=answer)
        )

    def _noting(self, function: Any) -> Any:
        def noting(**arguments: Any) -> Any:
            try:
                return function(**arguments)
            except Exception as error:
                self._raised = error
                raise

        async def anoting(**arguments: Any) -> Any:
            try:
                return await function(**arguments)
            except Exception as error:
                self._raised = error
                raise

        return functools.wraps(function)(anoting if iscoroutinefunction(function) else noting)
