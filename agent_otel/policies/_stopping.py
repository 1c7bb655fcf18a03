"""Stops a run on a condition."""

from __future__ import annotations

import hashlib
import inspect
import itertools
import json
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Final

from ..core import internal
from ..core.internal import (
    ConfigError,
    Hooks,
    ModelCall,
    Operation,
    Step,
    Stop,
    Target,
    ToolCall,
    check_arity,
    diagnostics,
    match,
    needs_only,
    outcomes,
)
from ._shared import LIMIT_PRIORITY, check_amount, is_turn_of_stepless_loop, policy, selecting

# A number for each living argument that is known only by its address, by that address.
_serials: Final[dict[int, int]] = {}
_next_serial: Final = itertools.count()


@policy
def stop_when(
    predicate: Callable[[Any], Any], selector: Target = Step, *, name: str = "stop_when"
) -> Hooks:
    """Stop the run after a step for which `predicate(step)` is true, with that step's output.

    `selector` picks other operations to judge instead. The predicate may be async.
    """
    check_arity(predicate, "the predicate", ("operation",))
    hooks = Hooks()

    def stop_if(verdict: object, op: Operation) -> None:
        if verdict:
            raise Stop("the stop condition was met", output=op.output)

    async def stop_later(verdict: Awaitable[object], op: Operation) -> None:
        stop_if(await verdict, op)

    @hooks.after(selecting(selector, Step), priority=LIMIT_PRIORITY, name=name)
    def check(op: Operation) -> Awaitable[None] | None:
        verdict = predicate(op)
        if inspect.isawaitable(verdict):
            return stop_later(verdict, op)
        stop_if(verdict, op)
        return None

    if selector is Step:
        # A loop that opens no steps takes one with each model call, until the next begins.

        @hooks.on_end(ModelCall, outcome=outcomes.OK, where=is_turn_of_stepless_loop, name=name)
        def note_turn(call: ModelCall) -> None:
            assert call.run is not None
            step = call.run.state[hooks] = Step(call.messages, parent=call.run)
            internal.place_in(step, call.run)
            step.index = internal.model_calls_made(call.run) - 1
            step.output = call.text if call.output is None else call.output

        @hooks.before(ModelCall, where=is_turn_of_stepless_loop, priority=LIMIT_PRIORITY, name=name)
        @needs_only(Step)
        def check_last_turn(call: ModelCall) -> Awaitable[None] | None:
            step = call.run and call.run.state.pop(hooks, None)
            return None if step is None else check(step)

    return hooks


@policy
def stop_on_repeats(n: int, selector: Target = ToolCall, *, name: str = "stop_on_repeats") -> Hooks:
    """Let a run make the same tool call, with the same arguments, `n` times; stop it at the next.

    The calls need not follow one another, so a loop through several tools is caught too.
    """
    check_amount("n", n, whole=True, least=1)
    selected = match(selector)
    if not internal.admits(selected, ToolCall):
        raise ConfigError(f"{name} counts tool calls, and its selector picks none")
    hooks = Hooks()

    @hooks.before(ToolCall, selected, priority=LIMIT_PRIORITY, name=name)
    def check(call: ToolCall) -> None:
        if call.run is None:
            diagnostics.warn_once(name, f"agent-otel: {name} cannot count calls outside a run")
            return
        seen: Counter[tuple[str, bytes]] = call.run.state.setdefault(hooks, Counter())
        key = (call.name, _fingerprint(call.args))
        seen[key] += 1
        if seen[key] > n:
            raise Stop(f"{call.name} has been called {n} times with the same arguments")

    return hooks


def _fingerprint(args: dict[str, Any]) -> bytes:
    try:
        text = json.dumps(args, sort_keys=True, default=_describe)
    except (TypeError, ValueError, RecursionError):  # Keys that do not sort, or a cycle.
        text = _describe(args)
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=16).digest()


def _describe(value: object) -> str:
    try:
        text = repr(value)
    except Exception:
        text = object.__repr__(value)
    address = id(value)
    # Python gives a freed object's address to the next one, which is no repeat of it.
    if address not in _serials and f"{address:x}" in text.lower():
        with suppress(TypeError):  # It allows no weak reference.
            weakref.finalize(value, _serials.pop, address, None)
            _serials[address] = next(_next_serial)
    return f"{text}{_serials.get(address, '')}"
