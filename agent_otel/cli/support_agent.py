"""The support agent that `demo --traffic` simulates.

No model is called and no money is spent: its runs only take time and report tokens. Its prompts,
arguments and errors hold a made-up customer's address, to show what stays in the process.
"""

from __future__ import annotations

import random
import threading
from contextlib import suppress
from dataclasses import dataclass

import agent_otel as ao

LABELS = ("tenant", "prompt_version")
_TENANTS = ("acme", "globex", "initech")
_USUAL_MODEL = ("gpt-4o-mini", "openai")


@dataclass(frozen=True)
class Mix:
    """The traffic's mix of behaviour. `*_every=n` means in every nth run, and 0 means never."""

    tool_fails_every: int = 23
    plan_rejected_every: int = 7
    run_fails_every: int = 41
    model_fails_every: int = 29
    hook_crashes_every: int = 0
    slow_every: int = 0
    span_burst_every: int = 0
    # The model to which one tenant sends very long prompts.
    costly_model: tuple[str, str] | None = None
    first_run: str = "ends"


class RateLimitError(Exception):
    pass


class Ticket:
    """One run. It hurries to its end once `over` is set."""

    def __init__(self, number: int, mix: Mix, over: threading.Event) -> None:
        self._number = number
        self._mix = mix
        self._over = over
        self._random = random.Random(number)
        self._tenant = _TENANTS[number % len(_TENANTS)]
        self._email = f"customer{number}@example.com"
        self._question = f"Where is my parcel? I am {self._email}."

    def handle(self) -> None:
        hooks = ao.Hooks()
        hooks.after(ao.Plan)(self.critic)
        hooks.before(ao.ToolCall, "issue_refund")(self.refund_limit)
        hooks.on_end(ao.Run, "support")(self.audit_log)
        version = "v7" if self._is_due(2) else "v6"
        session = f"ticket-{self._number}"
        with ao.using(tenant=self._tenant, prompt_version=version, session_id=session) as scope:
            with suppress(KeyError, ao.Stop), ao.Run("support", self._question, hooks=hooks) as run:
                self._answer()
            if self._is_due(3):  # Some customers rate the answer, once the run is over.
                is_helpful = run.outcome == "ok" and self._random.random() < 0.9
                ao.score("helpful", is_helpful, trace_id=scope.trace_id, agent="support")

    def critic(self, plan: ao.Plan) -> None:
        if plan.attempt == 1 and self._is_due(self._mix.plan_rejected_every):
            raise ao.Reject(f"the plan does not verify {self._email}", by="critic")

    def refund_limit(self, call: ao.ToolCall) -> None:
        if call.args["dollars"] > 100:
            raise ao.Reject("over the refund limit", by="refund_limit")

    def audit_log(self, run: ao.Run) -> None:
        if self._is_due(self._mix.hook_crashes_every):
            raise OSError(f"no room in the audit log for {self._email}")

    @ao.tool
    def find_order(self, email: str, *, in_archive: bool = False) -> str:
        self._take(5 if in_archive else 0.08, spread=0 if in_archive else 0.5)
        return f"the parcel for {email}"

    @ao.tool
    def search_articles(self, query: str) -> list[str]:
        self._take(0.08)
        return [] if self._is_first_run_and("loops") else ["Tracking a parcel"]

    @ao.tool
    def check_stock(self, order: str) -> int:
        return self.query_warehouse(order)

    @ao.tool
    def issue_refund(self, email: str, dollars: int) -> None:
        self._take(0.2)

    @ao.tool
    def ask_billing(self, question: str) -> None:
        with ao.Run("billing", question):
            self._call_model(("claude-haiku-4-5", "anthropic"), prompt_tokens=800)

    def query_warehouse(self, order: str) -> int:
        self._take(0.08)
        if self._is_first_run_and("hangs"):
            self._over.wait()  # With no timeout.
        if self._is_due(self._mix.tool_fails_every):
            raise TimeoutError(f"the warehouse gave no answer about {order}")
        return 3

    def send_request(self, prompt: str) -> None:
        raise RateLimitError(f"too many requests, such as {prompt!r}")

    def address_reply(self) -> str:
        headers = {} if self._is_due(self._mix.run_fails_every) else {self._email: "reply-to"}
        return headers[self._email]

    def _answer(self) -> None:
        self._plan()
        with ao.Step():
            self._ask_model()
            self._use_tools()
        if self._is_due(19):
            raise ao.Stop("the ticket's budget is spent", by="ticket_budget")
        with ao.Step() as step:
            step.final = True
            self._ask_model()
        self.address_reply()

    def _plan(self) -> None:
        while True:
            with suppress(ao.Reject), ao.Plan() as plan:
                self._ask_model()
                plan.steps = ["find_order", "search_articles", "check_stock"]
            if plan.outcome != "rejected":
                return

    def _use_tools(self) -> None:
        order = self.find_order(self._email)
        if self._is_due(self._mix.slow_every):
            # Half a minute or four minutes, yet never silent for long enough to be a stall.
            for _ in range(self._random.choice([6, 48])):
                self.find_order(self._email, in_archive=True)
        while not self.search_articles(self._question) and not self._over.is_set():
            pass
        with suppress(TimeoutError):
            self.check_stock(order)
        if self._is_due(4):
            with suppress(ao.Reject):
                self.issue_refund(self._email, 400 if self._is_due(8) else 20)
        if self._is_due(5):
            self.ask_billing(self._question)
        if self._is_due(self._mix.span_burst_every):
            for _ in range(500):
                with ao.Action("index_page"):
                    pass

    def _ask_model(self) -> None:
        if self._is_due(self._mix.model_fails_every):
            with suppress(RateLimitError), ao.ModelCall(*_USUAL_MODEL, messages=self._question):
                self.send_request(self._question)
        if self._mix.costly_model and self._tenant == "globex":
            self._call_model(self._mix.costly_model, prompt_tokens=190_000)
        else:
            self._call_model(_USUAL_MODEL, prompt_tokens=2_000)

    def _call_model(self, model: tuple[str, str], prompt_tokens: int) -> None:
        with ao.ModelCall(*model, messages=self._question) as call:
            self._take(0.3)
            call.first_chunk()
            self._take(0.4)
            call.usage = ao.Usage(
                input_tokens=prompt_tokens + self._random.randrange(500),
                cache_read_tokens=self._random.choice([0, 512, 512]),
                output_tokens=self._random.randrange(40, 300),
            )

    def _is_due(self, every: int) -> bool:
        return every > 0 and self._number % every == 0

    def _is_first_run_and(self, behaviour: str) -> bool:
        return self._number == 1 and self._mix.first_run == behaviour

    def _take(self, typical_seconds: float, spread: float = 0.5) -> None:
        self._over.wait(typical_seconds * self._random.lognormvariate(0, spread))
