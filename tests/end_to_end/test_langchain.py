"""A real LangChain agent in its own process, with only the two lines added."""

import subprocess
import sys

import pytest

from tests.support import conventions
from tests.support.model_script import Call, Say, Tokens, Use
from tests.support.model_server import ModelServer
from tests.support.otlp_receiver import OtlpReceiver

APP = '''
import asyncio
import sys

from langchain.agents import create_agent
from langchain_core.tools import ToolException, tool
from langchain_openai import ChatOpenAI

import agent_otel as ao


@tool
def find_order(number: int) -> str:
    """Find an order."""
    return f"order {number} left on Monday"


@tool
def track_parcel(number: int) -> str:
    """Ask the carrier where a parcel is."""
    raise ToolException("the carrier is not answering")


track_parcel.handle_tool_error = True
model = ChatOpenAI(model="gpt-4o-mini", stream_usage=True)
agent = create_agent(model, [find_order, track_parcel], name="support")

ao.setup()
agent = ao.instrument(agent)

way, question = sys.argv[1], {"messages": [("user", sys.argv[2])]}
if way == "invoke":
    state = agent.invoke(question)
elif way == "ainvoke":
    state = asyncio.run(agent.ainvoke(question))
else:
    *_, (_, state) = agent.stream(question, stream_mode=["messages", "values"])
print(state["messages"][-1].text)
'''


@pytest.mark.parametrize(
    ("way", "protocol"),
    [("invoke", "http/protobuf"), ("ainvoke", "grpc"), ("stream", "http/protobuf")],
)
def test_two_lines_give_one_exact_trace(way, protocol, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with ModelServer() as model, OtlpReceiver(protocol) as receiver:
        orders = Call("find_order", number=1), Call("find_order", number=2)
        script = model.script(
            Use(*orders, tokens=Tokens(1000, 40, reasoning=10)),
            Use(Call("track_parcel", number=1), tokens=Tokens(2000, 20, cached=800)),
            Say("Both left on Monday.", tokens=Tokens(3000, 60, cached=1200, reasoning=5)),
        )
        offline = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused"}
        done = subprocess.run(
            [sys.executable, "app.py", way, script.prompt],
            cwd=tmp_path,
            env=receiver.env(**offline, LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false"),
            capture_output=True,
            text=True,
        )
    assert (done.returncode, done.stdout) == (0, "Both left on Monday.\n"), done.stderr

    run, spans = receiver.span("invoke_agent support"), receiver.spans
    assert (run.parent_id, run.status, len(spans)) == (None, "UNSET", 7)
    assert {span.trace_id for span in spans} == {run.trace_id}
    assert [(span.name, span.status) for span in receiver.children(run)] == [
        ("chat gpt-4o-mini", "UNSET"),
        ("execute_tool find_order", "UNSET"),
        ("execute_tool find_order", "UNSET"),
        ("chat gpt-4o-mini", "UNSET"),
        ("execute_tool track_parcel", "ERROR"),
        ("chat gpt-4o-mini", "UNSET"),
    ]
    for name, count in {
        "input_tokens": 6000,
        "output_tokens": 120,
        "cache_read.input_tokens": 2000,
        "reasoning.output_tokens": 15,
    }.items():
        assert sum(span.attributes.get(f"gen_ai.usage.{name}", 0) for span in spans) == count
        assert receiver.total(f"gen_ai.client.inference.usage.{name}") == count

    assert receiver.total("agent_otel.runs") == 1
    assert receiver.total("agent_otel.runs", gen_ai_agent_name="support", outcome="ok") == 1
    assert receiver.total("agent_otel.tool.failures") == 1
    assert receiver.total("agent_otel.tool.failures", gen_ai_tool_name="track_parcel") == 1
    assert receiver.total("gen_ai.client.inference.duration") == 3
    assert receiver.total("gen_ai.execute_tool.duration") == 3
    # Dollars per million tokens: 0.15 for input, 0.075 for cached input and 0.60 for output.
    dollars = (4000 * 0.15 + 2000 * 0.075 + 120 * 0.60) / 1e6
    assert receiver.total("agent_otel.cost.usd") == pytest.approx(dollars)

    assert b"Monday" not in receiver.raw
    assert b"not answering" not in receiver.raw
    conventions.check(
        spans=[request.message for request in receiver.requests if request.signal == "traces"],
        metrics=[request.message for request in receiver.requests if request.signal == "metrics"],
    )
