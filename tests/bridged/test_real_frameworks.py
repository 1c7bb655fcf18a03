"""Frameworks that have no adapter, under `agent-otel run`, against the model server's ledger."""

import signal
from pathlib import Path

import pytest

from tests.pipeline.programs import INPUT_TOKENS, RUN_DURATION, RUNS, Programs, finish
from tests.support.contract import OPT_OUTS
from tests.support.model_script import Call, Fail, Hang, Say, Use
from tests.support.model_server import ModelServer
from tests.support.otlp_receiver import OtlpReceiver, wait_until

AGENTS = {"agent_framework": "support", "llama_index": "FunctionAgent.run"}
# Dollars for a million tokens.
PRICES = """{
    "gpt-4o-mini": {"input": 2, "cache_read": 1, "output": 10},
    "text-embedding-3-small": {"input": 3, "output": 0}
}"""

pytestmark = pytest.mark.parametrize("framework", AGENTS)


@pytest.fixture
def receiver():
    with OtlpReceiver() as running:
        yield running


@pytest.fixture
def model():
    with ModelServer() as running:
        yield running


@pytest.fixture
def launch(tmp_path, receiver, model, framework):
    app = Path(__file__).with_name("programs") / f"{framework}_app.py"
    (tmp_path / "prices.json").write_text(PRICES)

    def start(script, mode="whole", **variables):
        arguments = ("-m", "agent_otel", "run", app, model.url, script.prompt, mode)
        return programs.launch(*arguments, AGENT_OTEL_PRICES="prices.json", **OPT_OUTS, **variables)

    with Programs(tmp_path, receiver) as programs:
        yield start


def over_the_trace(receiver, *keys):
    return sum(span.attributes.get(key, 0) for span in receiver.spans for key in keys)


@pytest.mark.parametrize("mode", ["whole", "streamed"])
@pytest.mark.parametrize("skip", ["", "openai"], ids=["clients", "no_clients"])
def test_totals_equal_the_ledger(launch, receiver, model, framework, mode, skip):
    embedded = model.script(Say(""))
    script = model.script(
        Use(Call("search", query=embedded.prompt)), Use(Call("refund", order=1)), Say("done")
    )

    result = finish(launch(script, mode, AGENT_OTEL_SKIP=skip))

    assert result.stdout == "done\n"
    assert "agent-otel" not in result.stderr
    assert {p.attributes.get("gen_ai.agent.name") for p in receiver.points(RUNS)} == {
        AGENTS[framework]
    }

    def total(metric, **labels):
        of_agent = receiver.total(metric, gen_ai_agent_name=AGENTS[framework], **labels)
        assert of_agent == receiver.total(metric, **labels)
        return of_agent

    chat, ledger = {"gen_ai_operation_name": "chat"}, script.total
    # LlamaIndex's spans do not have the tokens of embeddings.
    is_unpriced = bool(skip) and framework == "llama_index"
    embedded_tokens = 0 if is_unpriced else embedded.total.input
    dollars = 2 * ledger.input - ledger.cached + 10 * ledger.output + 3 * embedded_tokens
    assert total(RUNS) == total(RUNS, outcome="ok") == total(RUN_DURATION) == 1
    assert total("gen_ai.client.inference.duration") == 3
    assert total("gen_ai.client.embeddings.duration") == 1
    assert total("gen_ai.execute_tool.duration") == 2
    assert total("agent_otel.tool.failures") == 1
    assert total(
        "agent_otel.tool.failures", gen_ai_tool_name="refund", error_type="PermissionError"
    )
    assert total(INPUT_TOKENS, **chat) == ledger.input
    assert total(INPUT_TOKENS) == ledger.input + embedded_tokens
    assert total("gen_ai.client.inference.usage.output_tokens") == ledger.output
    assert total("agent_otel.cost.usd") == pytest.approx(dollars / 1e6)
    assert total("agent_otel.unpriced.calls") == is_unpriced
    assert [point.sum for point in receiver.points("gen_ai.invoke_agent.inference_calls")] == [3]
    assert [point.sum for point in receiver.points("gen_ai.invoke_agent.tool_calls")] == [2]

    assert len({span.trace_id for span in receiver.spans}) == 1
    sent = over_the_trace(receiver, "gen_ai.usage.input_tokens", "llm.token_count.prompt")
    assert sent == ledger.input + embedded_tokens
    if not skip:
        assert over_the_trace(receiver, "agent_otel.cost_usd") == pytest.approx(dollars / 1e6)
    assert b"a secret of the tool" not in receiver.raw
    assert script.prompt.encode() not in receiver.raw


def test_a_failed_run_counts_though_its_trace_is_not_sampled(launch, receiver, model, framework):
    script = model.script(Use(Call("refund", order=1)), Fail())

    finish(launch(script, OTEL_TRACES_SAMPLER="always_off"), status=1)

    agent = {"gen_ai_agent_name": AGENTS[framework]}
    assert receiver.spans == []
    assert receiver.total(RUNS) == receiver.total(RUNS, outcome="error", **agent) == 1
    assert receiver.total(INPUT_TOKENS, **agent) == script.total.input
    assert receiver.total("gen_ai.client.inference.duration", **agent) == 2


def test_a_stalled_run_shows_while_it_is_open(launch, receiver, model, framework):
    script = model.script(Use(Call("refund", order=1)), Hang())
    quickly = {"OTEL_METRIC_EXPORT_INTERVAL": 100, "AGENT_OTEL_STALL_SECONDS": 1}
    app = launch(script, AGENT_OTEL_SKIP="openai", **quickly)

    def gauge(name):
        return receiver.total(f"agent_otel.{name}", gen_ai_agent_name=AGENTS[framework])

    wait_until(lambda: script.hanging.is_set() or app.poll() is not None, timeout=200)
    assert app.poll() is None, app.stderr.read()
    wait_until(lambda: receiver.total("agent_otel.stalled.call", gen_ai_operation_name="chat") > 1)
    assert gauge("run.stalled") > 0
    assert (gauge("runs.active"), gauge("run.calls.max")) == (1, 2)

    app.terminate()
    finish(app, -signal.SIGTERM)
    assert receiver.total(RUNS) == receiver.total(RUNS, outcome="cancelled") == 1
