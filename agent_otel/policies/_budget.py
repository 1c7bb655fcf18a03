"""Stops a run that has used too many steps, tokens, dollars or seconds."""

from __future__ import annotations

from ..core import internal
from ..core.internal import (
    ConfigError,
    EmbeddingCall,
    Hooks,
    ModelCall,
    Operation,
    Plan,
    Run,
    Step,
    Stop,
    ToolCall,
    diagnostics,
    needs_only,
    outcomes,
    totals_lock,
    unpriced_cost,
)
from ._estimates import estimate
from ._shared import LIMIT_PRIORITY, check_amount, is_turn_of_stepless_loop, policy


@policy
def budget(
    *,
    steps: int | None = None,
    tokens: int | None = None,
    cost: float | None = None,
    seconds: float | None = None,
    name: str = "budget",
) -> Hooks:
    """Limit the outermost run that this applies to, sub-agents included.

    `steps` steps may run. Once more than `tokens` (input plus output), `cost` (dollars) or
    `seconds` have been used, the run stops before its next call; a call under way finishes.
    Tokens with no price count at a high rate, and those that are not reported are estimated.
    """
    limits = {"steps": steps, "tokens": tokens, "cost": cost, "seconds": seconds}
    if all(limit is None for limit in limits.values()):
        raise ConfigError("budget() needs at least one of steps=, tokens=, cost= and seconds=")
    for label, limit in limits.items():
        if limit is not None:
            check_amount(label, limit, whole=label in ("steps", "tokens"))
    if cost is not None:
        from .. import pricing

        pricing.install()

    def outermost(run: Run) -> Run:
        covered = [
            r
            for r in internal.enclosing_runs(run)
            if any(h.fn is check for h in internal.chain_of(r).before)
        ]
        return covered[-1] if covered else run

    def takes_a_step_too_many(op: Operation, run: Run, allowed: int) -> bool:
        # A loop that opens no steps takes one with each model call. They are given back if it
        # turns out to open steps after all, or calls of its own in place of an SDK's requests.
        loop, is_step = op.run, isinstance(op, Step)
        if loop is None or not (is_step or is_turn_of_stepless_loop(op)):
            return False
        own, in_all = (hooks, "own calls"), (hooks, "calls")
        is_request = isinstance(op, ModelCall) and internal.is_from_client(op)
        with totals_lock:
            calls: int = run.state.get(in_all, 0)
            counted, were_requests = loop.state.pop(own, (0, is_request))
            if is_step or (were_requests and not is_request):
                calls, counted = calls - counted, 0
            if not is_step:
                loop.state[own] = counted + 1, is_request
            run.state[in_all] = calls + (not is_step)
            return run.step_count + calls >= allowed

    def overspent(op: Operation, run: Run) -> str | None:
        if steps is not None and takes_a_step_too_many(op, run, steps):
            return f"all {steps} steps are used"
        guessed_tokens, guessed_cost = run.state.get((hooks, "estimates"), (0, 0))
        if tokens is not None and (used := (run.usage.total_tokens or 0) + guessed_tokens) > tokens:
            return f"{'about ' if guessed_tokens else ''}{used} tokens are used, of {tokens}"
        if cost is not None:
            guessed_cost += unpriced_cost(internal.unpriced_usage(run))
            if (spent := (run.cost or 0) + guessed_cost) > cost:
                guess = f" (${guessed_cost:.6g} of it for calls with no price or no token count)"
                return f"${spent:.6g} is spent{guess if guessed_cost else ''}, of ${cost:.6g}"
        # Not `run.duration`, which stands still once the run has ended.
        if (
            seconds is not None
            and (elapsed := (internal.now_ns(op) - internal.start_ns(run)) / 1e9) > seconds
        ):
            return f"{elapsed:.1f} s have passed, of {seconds:g} s"
        return None

    hooks = Hooks()

    limited = (Run, Step, Plan, ModelCall, EmbeddingCall, ToolCall)

    @hooks.before(limited, priority=LIMIT_PRIORITY, name=name)
    @needs_only(ModelCall)
    def check(op: Operation) -> None:
        if op.run is None:
            _warn(name, "cannot count calls made outside a run")
        elif (run := outermost(op.run)) is not op and (reason := overspent(op, run)):
            raise Stop(f"over budget: {reason}", run=run)

    @hooks.on_end(ModelCall, EmbeddingCall, name=name)
    def note_unknowns(call: ModelCall | EmbeddingCall) -> None:
        if call.run is None or (tokens is None and cost is None):
            return
        if internal.is_repeat(call) or not internal.was_executed(call):
            return
        if call.usage.total_tokens is not None:
            if cost is not None and call.cost is None:
                _warn(name, f"counts unpriced calls of {call.name!r} at a high rate; add a price")
        elif call.outcome == outcomes.OK or call.text:
            if tokens is not None or call.cost is None:
                _warn(name, f"has to estimate calls of {call.name!r}, which report no tokens")
            more_tokens, more_cost = estimate(call)
            state, key = outermost(call.run).state, (hooks, "estimates")
            with totals_lock:
                earlier_tokens, earlier_cost = state.get(key, (0, 0))
                state[key] = earlier_tokens + more_tokens, earlier_cost + more_cost

    return hooks


def _warn(name: str, problem: str) -> None:
    diagnostics.warn_once((name, problem), f"agent-otel: {name} {problem}")
