"""What must hold for any framework's MCP tools, given a real server in another process."""

import agent_otel as ao
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER
from tests.support.model_script import Call, Say, Use


async def check_each_call_counts_once(driver, model, exported, agent, names=None, library=None):
    """`names` are the framework's for the server's `divide` and `meta`.

    `library` is the tracer of an MCP client that makes a span of its own inside ours.
    """
    divide, meta = names or ("divide", "meta")
    hooks, judged = ao.Hooks(), []
    hooks.before(ao.ToolCall)(judged.append)
    # It knows the tool only by the server's name for it.
    hooks.before(ao.ToolCall, "divide")(lambda call: call.args["b"] != 1)
    uses = [Use(Call(divide, a=8, b=b)) for b in (2, 1, 0)]
    script = model.script(*uses, Use(Call(meta)), Say(ANSWER))
    await driver.run(ao.instrument(agent, hooks=hooks), script.prompt)

    seen = exported()
    assert (script.told("quotient 4"), script.told("quotient 8")) == (True, False)
    ours = [span for span in seen.tool_calls if span.scope != library]
    assert [outcome(span) for span in ours] == ["ok", "rejected", "error", "ok"]
    assert (len(judged), seen.count("agent_otel.tool.failures")) == (4, 1)
    assert ours[-1].attributes["gen_ai.tool.type"] == "extension"
    last = seen.tool_calls[-1]
    assert script.told(f"{last.trace_id}-{last.span_id}")
