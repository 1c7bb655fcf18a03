"""Models and tools that reach the model or the tool through another library or another model."""

import sys

import pytest
from google.adk.models import FallbackModel
from google.adk.models.lite_llm import LiteLlm
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from mcp import StdioServerParameters

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, workload
from tests.support.model_script import REQUEST_MODEL, Call, Say, Use

SERVER = '''
from mcp.server.mcpserver import MCPServer

server = MCPServer("sums")

@server.tool()
def divide(a: int, b: int) -> str:
    """Divide."""
    return f"quotient {a // b}"

server.run()
'''


class Overloaded(Exception):
    status_code = 503


@pytest.mark.parametrize("entry", ["run", "stream"])
async def test_lite_llm_has_exact_totals(driver, model, tools, exported, entry):
    llm = LiteLlm(f"openai/{REQUEST_MODEL}", api_base=f"{model.origin}/v1", api_key="unused")
    runner, script = ao.instrument(driver.build(tools.all, model=llm)), workload(model)
    assert await getattr(driver, entry)(runner, script.prompt) == ANSWER

    seen = exported()
    assert [span.attributes["gen_ai.provider.name"] for span in seen.model_calls] == ["openai"] * 3
    assert seen.span_tokens() == seen.metric_tokens() == script.total


async def test_a_request_that_falls_back_counts_once(driver, model, exported):
    class Down(type(driver.gemini())):
        async def generate_content_async(self, llm_request, stream=False):
            raise Overloaded
            yield

    hooks, vetoes = ao.Hooks(), [False]
    hooks.after(ao.Step)(lambda step: vetoes.pop() if vetoes else None)
    llm = FallbackModel(models=[Down(model="first", client=driver.client), driver.gemini()])
    script = model.script(Say("too soon"), Say(ANSWER))
    runner = ao.instrument(driver.build(model=llm), hooks=hooks)
    assert await driver.run(runner, script.prompt) == ANSWER

    seen = exported()
    asked = [(span.attributes["gen_ai.request.model"], outcome(span)) for span in seen.model_calls]
    assert asked == [("first", "ok")] * 2
    assert seen.span_tokens() == seen.metric_tokens() == script.total


async def test_mcp_tools_are_guarded_and_their_errors_are_failures(driver, model, exported):
    command = StdioServerParameters(command=sys.executable, args=["-c", SERVER])
    toolset = McpToolset(connection_params=StdioConnectionParams(server_params=command, timeout=60))
    hooks = ao.Hooks()
    hooks.before(ao.ToolCall, "divide")(lambda call: call.args["b"] != 1)
    script = model.script(*(Use(Call("divide", a=8, b=b)) for b in (2, 1, 0)), Say(ANSWER))
    try:
        await driver.run(ao.instrument(driver.build([toolset]), hooks=hooks), script.prompt)
    finally:
        await toolset.close()

    assert (script.told("quotient 4"), script.told("quotient 8")) == (True, False)
    ours = [span for span in exported().tool_calls if span.scope == "agent_otel"]
    assert [outcome(span) for span in ours] == ["ok", "rejected", "error"]
