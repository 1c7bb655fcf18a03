"""An app that spends in every way at once. What we report is what the model's server has billed."""

import subprocess
import sys
from pathlib import Path

import pytest

import agent_otel as ao
from tests.frameworks.exported import Snapshot
from tests.support import conventions
from tests.support.contract import OPT_OUTS
from tests.support.model_script import Call, Say, Tokens, Use
from tests.support.otlp_receiver import OtlpReceiver, clean_env

APP = Path(__file__).parents[1] / "support_app" / "app.py"
CLAUDE = "claude-haiku-4-5"

# The providers' list prices: dollars for a million tokens of input, cached input and output.
RATES = {
    "gpt-4o-mini": (0.15, 0.075, 0.60),
    "text-embedding-3-small": (0.02, 0.02, 0),
    CLAUDE: (1.00, 0.10, 5.00),
}


class Ledger:
    """A script for each part of the app, and what the server has handed out from them."""

    def __init__(self, model):
        def says(*tokens, **extra):
            return model.script(*(Say("fine", tokens=each, extra=extra) for each in tokens))

        self.search = says(Tokens(5_000))
        self.chain = says(Tokens(20_000, 700, 4_096))
        self.pool = says(*(Tokens(1_000 * n, 10 * n) for n in (1, 2, 3)))
        self.claude = says(Tokens(30_000, 900, 2_000), model=CLAUDE)
        self.mcp = says(Tokens(700, 70))
        self.agent = model.script(
            Use(Call("search", text=self.search.prompt), Call("digest", text=self.chain.prompt)),
            Use(Call("classify", text=self.pool.prompt)),
            Use(Call("review", text=self.claude.prompt)),
            Use(Call("file_ticket", text=self.mcp.prompt)),
            Say("done"),
        )
        self.models = [
            (self.search, "text-embedding-3-small"),
            (self.claude, CLAUDE),
            *((each, "gpt-4o-mini") for each in (self.chain, self.pool, self.mcp, self.agent)),
        ]

    @property
    def tokens(self):
        return sum((script.total for script, _ in self.models), Tokens())

    @property
    def dollars(self):
        total = 0
        for script, name in self.models:
            used, (fresh, cached, output) = script.total, RATES[name]
            total += (used.input - used.cached) * fresh + used.cached * cached
            total += used.output * output
        return total / 1e6


def run_app(model, ledger, budget):
    with OtlpReceiver() as receiver:
        environment = clean_env(
            **OPT_OUTS,
            **receiver.variables,
            PYTHONPATH=str(Path(ao.__file__).parents[1]),
            OPENAI_BASE_URL=model.url,
            ANTHROPIC_BASE_URL=model.origin,
            OPENAI_API_KEY="unused",
            ANTHROPIC_API_KEY="unused",
        )
        command = [sys.executable, APP, ledger.agent.prompt, str(budget)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        seen = Snapshot(receiver, [])

    conventions.check(spans=seen.messages("traces"))
    trace = seen.run("support").trace_id
    # The MCP library makes spans of its own for the handshake.
    assert [s.name for s in seen.spans if s.scope == "agent_otel" and s.trace_id != trace] == []
    in_trace = [span for span in seen.spans if span.trace_id == trace]
    assert seen.span_tokens(in_trace) == seen.metric_tokens() == ledger.tokens
    in_spans = sum(span.attributes.get("agent_otel.cost_usd", 0) for span in in_trace)
    assert in_spans == pytest.approx(ledger.dollars, rel=1e-9)
    assert seen.count("agent_otel.cost.usd") == pytest.approx(ledger.dollars, rel=1e-9)
    assert seen.count("agent_otel.unpriced.calls") == seen.count("agent_otel.hook.errors") == 0
    return done.stdout, seen


def test_tokens_and_dollars_equal_the_servers_ledger(model):
    ledger = Ledger(model)
    said, seen = run_app(model, ledger, budget=1)

    assert said == "done\n"
    assert all(script.finished for script, _ in ledger.models)
    assert len(seen.named("retrieval InMemoryVectorStore")) == 1
    assert seen.count("agent_otel.runs") == 1


def test_a_budget_trips_on_what_the_tools_spend(model):
    """Only Anthropic's answer takes the run past two cents."""
    ledger = Ledger(model)
    said, seen = run_app(model, ledger, budget=0.02)

    assert said == "stopped by budget\n"
    assert (len(ledger.agent.served), ledger.claude.finished, ledger.mcp.requests) == (3, True, [])
    assert seen.run("support").attributes["agent_otel.run.cost_usd"] == pytest.approx(
        ledger.dollars
    )
