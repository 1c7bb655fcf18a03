"""What the tests of the Claude Agent SDK's adapter share."""

import json
import shlex

from claude_agent_sdk import AgentDefinition, HookMatcher, Transport

from tests.support.model_script import Call

SONNET, HAIKU = "claude-sonnet-4-6", "claude-haiku-4-5"
[SDK_TRANSPORT] = Transport.__subclasses__()  # `test_renames.py` changes its name.


def with_helper(driver, tools=(), *, built_in=(), helpers_model=None, **options):
    """Options with a built-in sub-agent, "helper"."""
    helper = AgentDefinition("Helps.", "Help.", model=helpers_model)
    return driver.build(tools, built_in=["Agent", *built_in], agents={"helper": helper}, **options)


def ask_helper(script, background=False):
    about = {"description": "Help", "subagent_type": "helper"}
    return Call("Agent", prompt=script.prompt, run_in_background=background, **about)


async def answer(client, prompt=None):
    if prompt is not None:
        await client.query(prompt)
    return [message async for message in client.receive_response()][-1].result


def hook_reply(event, **fields):
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}


def own_hook(event, **fields):
    """Options with a hook of the user's that always gives this reply."""

    async def hook(*_):
        return hook_reply(event, **fields)

    return {"hooks": {event: [HookMatcher(hooks=[hook])]}}


def configured_hook(event, **fields):
    """The same as a command in the settings, which answers after a hook in Python would."""
    command = f"sleep 0.2; echo {shlex.quote(json.dumps(hook_reply(event, **fields)))}"
    matcher = {"hooks": [{"type": "command", "command": command}]}
    return {"settings": json.dumps({"hooks": {event: [matcher]}})}


def remainders(seen):
    return {
        span.attributes["gen_ai.request.model"]: seen.span_tokens([span])
        for span in seen.model_calls
        if span.attributes.get("agent_otel.remainder")
    }
