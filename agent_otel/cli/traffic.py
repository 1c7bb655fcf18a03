"""Simulated traffic for the dashboards, and incidents that cause each alert's real condition.

No model is called and no money is spent: the runs only take time and report tokens.
"""

from __future__ import annotations

import itertools
import os
import random
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import agent_otel as ao
from agent_otel import reference

_SERVICE = "agent-otel-demo"
_SECONDS_BETWEEN_RUNS = 1
# The reference agent's script makes two mistakes in every run, so frequent runs would alert.
_REFERENCE_AGENT_EVERY = 300
_TOOLS = ("find_order", "search_articles", "check_stock")


@dataclass(frozen=True)
class _Mix:
    """The traffic's mix of behaviour. `*_every=n` means in every nth run, and 0 means never."""

    tool_fails_every: int = 23
    plan_rejected_every: int = 7
    run_fails_every: int = 41
    model_fails_every: int = 29
    hook_crashes_every: int = 0
    slow_every: int = 0
    span_burst_every: int = 0
    model: tuple[str, str] = ("gpt-4o-mini", "openai")
    prompt_tokens: int = 2_000
    first_run: str = "ends"


INCIDENTS = {
    "tool-failures": _Mix(tool_fails_every=2),
    "plan-rejections": _Mix(plan_rejected_every=1),
    "run-failures": _Mix(run_fails_every=2),
    "model-errors": _Mix(model_fails_every=1),
    "slow-runs": _Mix(slow_every=2),
    "spend": _Mix(model=("claude-sonnet-4-5", "anthropic"), prompt_tokens=150_000),
    "unpriced-spend": _Mix(model=("in-house-70b", "vllm"), prompt_tokens=150_000),
    "stalled-run": _Mix(first_run="hangs"),
    "looping-run": _Mix(first_run="loops"),
    "hook-errors": _Mix(hook_crashes_every=3),
    "dropped-telemetry": _Mix(span_burst_every=5),
}


class RateLimitError(Exception):
    pass


class _Ticket:
    """One run of a support agent."""

    def __init__(self, number: int, mix: _Mix, over: threading.Event) -> None:
        self._number = number
        self._mix = mix
        self._over = over
        self._random = random.Random(number)

    def handle(self) -> None:
        hooks = ao.Hooks()
        hooks.after(ao.Plan)(self.critic)
        hooks.before(ao.ToolCall, "issue_refund")(self.refund_limit)
        hooks.on_end(ao.Run)(self.audit_log)
        session = f"ticket-{self._number}"
        with suppress(KeyError, ao.Stop), ao.Run("support", session_id=session, hooks=hooks):
            self._plan()
            with ao.Step():
                self._ask_model()
                self._use_tools()
            self._misbehave()
            if self._is_due(19):
                raise ao.Stop("the ticket's budget is spent", by="ticket_budget")
            with ao.Step() as step:
                step.final = True
                self._ask_model()
            if self._is_due(self._mix.run_fails_every):
                raise KeyError("reply_to")

    def critic(self, plan: ao.Plan) -> None:
        if plan.attempt == 1 and self._is_due(self._mix.plan_rejected_every):
            raise ao.Reject("the plan skips the identity check", by="critic")

    def refund_limit(self, call: ao.ToolCall) -> None:
        if call.args["dollars"] > 100:
            raise ao.Reject("over the refund limit", by="refund_limit")

    def audit_log(self, run: ao.Run) -> None:
        if self._is_due(self._mix.hook_crashes_every):
            raise OSError("the audit log is full")

    def _plan(self) -> None:
        while True:
            with suppress(ao.Reject), ao.Plan() as plan:
                self._ask_model()
                plan.steps = list(_TOOLS)
            if plan.outcome != "rejected":
                return

    def _use_tools(self) -> None:
        broken = self._is_due(self._mix.tool_fails_every) and self._random.choice(_TOOLS)
        for name in _TOOLS:
            with suppress(TimeoutError), ao.ToolCall(name):
                self._take(0.08)
                if name == broken:
                    raise TimeoutError
        if self._is_due(4):
            refund = {"dollars": 400 if self._is_due(8) else 20}
            with suppress(ao.Reject), ao.ToolCall("issue_refund", refund):
                self._take(0.2)
        if self._is_due(5):
            with ao.ToolCall("ask_billing"), ao.Run("billing"):
                self._stream_answer(("claude-haiku-4-5", "anthropic"), prompt_tokens=800)

    def _ask_model(self) -> None:
        if self._is_due(self._mix.model_fails_every):
            with suppress(RateLimitError), ao.ModelCall(*self._mix.model):
                raise RateLimitError
        self._stream_answer(self._mix.model, self._mix.prompt_tokens)

    def _stream_answer(self, model: tuple[str, str], prompt_tokens: int) -> None:
        with ao.ModelCall(*model) as call:
            self._take(0.3)
            call.first_chunk()
            self._take(0.4)
            call.usage = ao.Usage(
                input_tokens=prompt_tokens + self._random.randrange(500),
                cache_read_tokens=self._random.choice([0, 512, 512]),
                output_tokens=self._random.randrange(40, 300),
            )

    def _misbehave(self) -> None:
        if self._number == 1 and self._mix.first_run == "hangs":
            with ao.ToolCall("check_stock"):
                self._over.wait()
        if self._number == 1 and self._mix.first_run == "loops":
            while not self._over.is_set():
                with ao.ToolCall("search_articles"):
                    self._take(0.1)
        if self._is_due(self._mix.slow_every):
            # Half a minute or four minutes, yet never silent for long enough to be a stall.
            for _ in range(self._random.choice([6, 48])):
                with ao.ToolCall("find_order"):
                    self._over.wait(5)
        if self._is_due(self._mix.span_burst_every):
            for _ in range(500):
                with ao.Action("index_page"):
                    pass

    def _is_due(self, every: int) -> bool:
        return every > 0 and self._number % every == 0

    def _take(self, typical_seconds: float) -> None:
        self._over.wait(typical_seconds * self._random.lognormvariate(0, 0.5))


def _ask_reference_agent() -> None:
    folder = Path(reference.__file__).parent
    reference.ReferenceAgent(folder, read_only=True).run("Where is the critic?")


def run_traffic(incident: str | None, seconds: float | None) -> bool:
    """Starts a run every second, for `seconds` or until interrupted. True if all was exported."""
    if incident is not None and incident not in INCIDENTS:
        raise ao.ConfigError(f"no incident is called {incident!r}: try {', '.join(INCIDENTS)}")
    mix = _Mix() if incident is None else INCIDENTS[incident]
    if mix.span_burst_every:
        os.environ["OTEL_BSP_MAX_QUEUE_SIZE"] = "64"
    telemetry = ao.setup(os.environ.get("OTEL_SERVICE_NAME", "").strip() or _SERVICE)

    over = threading.Event()
    if seconds is not None:
        timer = threading.Timer(seconds, over.set)
        timer.daemon = True
        timer.start()
    runs: list[threading.Thread] = []
    with suppress(KeyboardInterrupt):
        for number in itertools.count(1):
            run = threading.Thread(target=_Ticket(number, mix, over).handle, daemon=True)
            run.start()
            runs = [*filter(threading.Thread.is_alive, runs), run]
            if number % _REFERENCE_AGENT_EVERY == 1:
                _ask_reference_agent()
            if over.wait(_SECONDS_BETWEEN_RUNS):
                break
    over.set()
    for run in runs:
        run.join()
    return telemetry.flush()
