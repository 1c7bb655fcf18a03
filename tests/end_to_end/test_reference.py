"""The reference agent in its own process, with a scripted model over HTTP: every count is exact."""

import subprocess
import sys
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from agent_otel.telemetry.catalog import METRICS
from tests.support import conventions
from tests.support.model_script import Call, Say, Tokens, Use
from tests.support.model_server import ModelServer
from tests.support.otlp_receiver import OtlpReceiver, free_port

APP = """
import sys

import agent_otel as ao
from agent_otel.reference import OpenAIModel, ReferenceAgent

url, task, port = sys.argv[1:]
ao.setup(prometheus_port=int(port) or None)
agent = ReferenceAgent("workspace", model=OpenAIModel("gpt-4o-mini", url))
print(agent.run(task, session_id="s-1"), flush=True)
sys.stdin.read()
"""

CHAT = "chat gpt-4o-mini"
TREE = [
    "invoke_agent reference: ok",
    "  plan reference: rejected",
    f"    {CHAT}: ok",
    "  plan reference: rejected",
    f"    {CHAT}: ok",
    "  plan reference: ok",
    f"    {CHAT}: ok",
    f"  {CHAT}: ok",
    "  execute_tool read_file: error",
    "  execute_tool read_file: error",
    f"  {CHAT}: ok",
    "  execute_tool ask_reader: ok",
    "    invoke_agent reader: ok",
    f"      {CHAT}: ok",
    "      execute_tool read_file: ok",
    f"      {CHAT}: ok",
    f"  {CHAT}: ok",
]
# Dollars per million tokens: 0.15 for input, 0.075 for cached input and 0.60 for output.
DOLLARS = (3100 * 0.15 + 500 * 0.075 + 360 * 0.60) / 1e6
COUNTS = [
    ("agent_otel.runs", {}, 2),
    ("agent_otel.runs", {"gen_ai_agent_name": "reference", "outcome": "ok"}, 1),
    ("agent_otel.plans", {}, 3),
    ("agent_otel.plan.rejections", {}, 2),
    ("agent_otel.plan.rejections", {"rejected_by": "critic"}, 2),
    ("agent_otel.tool.failures", {}, 2),
    ("agent_otel.tool.failures", {"error_type": "FileNotFoundError"}, 1),
    ("agent_otel.tool.failures", {"error_type": "PermissionError"}, 1),
    ("agent_otel.tool.rejections", {}, 0),
    ("agent_otel.hook.errors", {}, 0),
    ("agent_otel.cost.usd", {}, pytest.approx(DOLLARS)),
    ("gen_ai.invoke_agent.duration", {}, 2),
    ("gen_ai.execute_tool.duration", {}, 4),
    ("gen_ai.client.inference.duration", {}, 8),
    ("gen_ai.client.inference.time_to_first_chunk", {}, 8),
    ("gen_ai.client.inference.usage.input_tokens", {}, 3600),
    ("gen_ai.client.inference.usage.input_tokens", {"gen_ai_agent_name": "reader"}, 1300),
    ("gen_ai.client.inference.usage.output_tokens", {}, 360),
    ("gen_ai.client.inference.usage.cache_read.input_tokens", {}, 500),
    ("gen_ai.client.inference.usage.reasoning.output_tokens", {}, 7),
]


def run_agent(folder, receiver, port=0):
    """Returns the scrape, if there is a port to scrape."""
    (folder / "workspace").mkdir()
    (folder / "workspace" / "notes.txt").write_text("The ferry leaves on Monday.")
    with ModelServer() as model:
        reader = model.script(
            Use(Call("read_file", path="notes.txt"), tokens=Tokens(600, 60)),
            Say("On Monday.", tokens=Tokens(700, 70)),
        )
        misses = Call("read_file", path="Monday.txt"), Call("read_file", path="../notes.txt")
        delegate = Call("ask_reader", path="notes.txt", question=reader.prompt)
        script = model.script(
            Say("Probably Monday.", tokens=Tokens(100, 10)),
            Say("1. run_shell: grep Monday", tokens=Tokens(200, 20)),
            Say("1. read_file: the notes", tokens=Tokens(300, 30, reasoning=7)),
            Use(*misses, tokens=Tokens(400, 40)),
            Use(delegate, tokens=Tokens(500, 50, cached=200)),
            Say("It leaves on Monday.", tokens=Tokens(800, 80, cached=300)),
        )
        with subprocess.Popen(
            [sys.executable, "-c", APP, model.url, script.prompt, str(port)],
            cwd=folder,
            env=receiver.env(OPENAI_API_KEY="unused", AGENT_OTEL_EXIT_TIMEOUT="60"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as app:
            assert app.stdout.readline() == "It leaves on Monday.\n"
            scrape = port and urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read()
    assert app.returncode == 0
    assert script.told("it has no numbered steps")
    assert script.told("outside the folder")
    assert reader.told("The ferry leaves")
    return scrape


def check_trace(receiver):
    def lines(span, depth=0):
        yield f"{'  ' * depth}{span.name}: {span.attributes['agent_otel.outcome']}"
        for child in receiver.children(span):
            yield from lines(child, depth + 1)

    run, spans = receiver.span("invoke_agent reference"), receiver.spans
    assert list(lines(run)) == TREE
    assert (run.parent_id, len(spans)) == (None, len(TREE))
    assert {span.trace_id for span in spans} == {run.trace_id}
    assert {span.attributes["gen_ai.conversation.id"] for span in spans} == {"s-1"}
    assert [span.name for span in spans if span.status == "ERROR"] == ["execute_tool read_file"] * 2
    for name, count in {"input_tokens": 3600, "output_tokens": 360}.items():
        assert sum(span.attributes.get(f"gen_ai.usage.{name}", 0) for span in spans) == count
    assert b"Monday" not in receiver.raw
    conventions.check(spans=messages(receiver, "traces"))


def messages(receiver, signal):
    return [request.message for request in receiver.requests if request.signal == signal]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_one_exact_trace_and_exact_counts_by_otlp(protocol, tmp_path):
    with OtlpReceiver(protocol) as receiver:
        run_agent(tmp_path, receiver)
    check_trace(receiver)
    assert [(name, labels, receiver.total(name, **labels)) for name, labels, _ in COUNTS] == COUNTS
    conventions.check(metrics=messages(receiver, "metrics"))


def test_the_same_counts_by_scrape_and_none_by_otlp(tmp_path):
    with OtlpReceiver() as receiver:
        scrape = run_agent(tmp_path, receiver, free_port()).decode()
    check_trace(receiver)
    samples = [s for family in text_string_to_metric_families(scrape) for s in family.samples]
    scraped_as = {
        metric.name: metric.prometheus_name + ("_count" if metric.kind == "histogram" else "")
        for metric in METRICS
    }

    def total(name, labels):
        named = (sample for sample in samples if sample.name == scraped_as[name])
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())

    assert [(name, labels, total(name, labels)) for name, labels, _ in COUNTS] == COUNTS
    assert "Monday" not in scrape
    assert messages(receiver, "metrics") == []
