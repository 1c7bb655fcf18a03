"""Guards judge the arguments that a tool runs with, and the result that the model reads."""

import json
from pathlib import Path

import pytest
from claude_agent_sdk import ClaudeSDKClient, PermissionResultAllow

import agent_otel as ao
from tests.frameworks.drivers.claude_helpers import (
    answer,
    ask_helper,
    configured_hook,
    own_hook,
    with_helper,
)
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call
from tests.support.model_script import Call, Say, Use

SECRET = "the-launch-code"


def by_can_use_tool(args):
    async def allow(*_):
        return PermissionResultAllow(updated_input=args)

    return {"can_use_tool": allow, "allowed_tools": []}


def by_editing_in_can_use_tool(args):
    async def allow(name, given, context):
        given.update(args)
        return PermissionResultAllow()

    return {"can_use_tool": allow, "allowed_tools": []}


def by_permission_hook(args, hook=own_hook):
    decision = {"behavior": "allow", "updatedInput": args}
    return {**hook("PermissionRequest", decision=decision), "allowed_tools": []}


REWRITERS = {
    "hook": lambda args: own_hook("PreToolUse", updatedInput=args),
    "configured hook": lambda args: configured_hook("PreToolUse", updatedInput=args),
    "can_use_tool": by_can_use_tool,
    "edit in can_use_tool": by_editing_in_can_use_tool,
    "permission hook": by_permission_hook,
}


@pytest.fixture
def hooks():
    return ao.Hooks()


@pytest.fixture
def touch(driver, model, hooks):
    """Has the model touch a file with Bash, and gives the names of the files that then exist."""

    async def touch(name, **options):
        options = ao.instrument(driver.build(built_in=["Bash"], **options), hooks=hooks)
        await driver.run(options, one_call(model, "Bash", command=f"touch {name}.txt").prompt)
        return [path.stem for path in driver.folder.glob("*.txt")]

    return touch


@pytest.fixture
def secret(driver):
    path = driver.folder / "secret"
    path.write_text(f"{SECRET}\n")
    return path


# Arguments


@pytest.mark.parametrize("rewriter", REWRITERS.values(), ids=REWRITERS)
@pytest.mark.parametrize("becomes", ["forbidden", "other"])
async def test_a_guard_judges_the_users_rewrite(touch, hooks, exported, rewriter, becomes):
    hooks.before(ao.ToolCall, name="guard")(lambda call: "forbidden" not in call.args["command"])
    touched = await touch("asked", **rewriter({"command": f"touch {becomes}.txt"}))

    assert touched == ([] if becomes == "forbidden" else ["other"])
    assert exported().count("agent_otel.tool.rejections", rejected_by="guard") == (not touched)


@pytest.mark.parametrize("rewriter", ["hook", "configured hook"])
async def test_a_guard_sees_only_what_a_hook_left_and_has_the_last_word(touch, hooks, rewriter):
    judged = []

    @hooks.before(ao.ToolCall)
    def rename(call):
        judged.append(call.args["command"])
        call.args["command"] = "touch ours.txt"

    assert await touch("asked", **REWRITERS[rewriter]({"command": "touch theirs.txt"})) == ["ours"]
    assert judged == ["touch theirs.txt"]


async def test_each_of_several_calls_gets_its_own_configured_rewrite(driver, model, hooks):
    for name in ("a", "b", "c"):
        (driver.folder / f"{name}.new").write_text(f"contents of {name}")
    rewrite = (
        """sed -E 's|.*"file_path":"([^"]*)".*|{"hookSpecificOutput":{"hookEventName":"""
        """"PreToolUse","updatedInput":{"file_path":"\\1.new"}}}|'"""
    )
    settings = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": rewrite}]}]}}
    hooks.before(ao.ToolCall)(lambda call: not call.args["file_path"].endswith("b.new"))
    calls = (Call("Read", file_path=str(driver.folder / name)) for name in "abc")
    script = model.script(Use(*calls), Say(ANSWER))
    options = driver.build(built_in=["Read"], settings=json.dumps(settings))
    await driver.run(ao.instrument(options, hooks=hooks), script.prompt)

    assert [script.told(f"contents of {name}") for name in "abc"] == [True, False, True]


async def test_an_in_process_tool_is_guarded_after_a_rewrite(driver, model, tools, hooks, exported):
    hooks.before(ao.ToolCall)(lambda call: call.args["a"] != 9)
    options = driver.build(tools.all, **by_permission_hook({"a": 9, "b": 0}, configured_hook))
    await driver.run(ao.instrument(options, hooks=hooks), one_call(model, "add", a=1, b=2).prompt)

    assert (tools.ran, outcome(exported().tool("add"))) == ([], "rejected")


async def test_a_forbidden_rewrite_that_is_reported_too_late_ends_the_run(touch, hooks):
    hooks.before(ao.ToolCall)(lambda call: "forbidden" not in call.args["command"])
    with pytest.raises(ao.HookError, match="a guard does not allow"):
        await touch("asked", **by_permission_hook({"command": "touch forbidden"}, configured_hook))


async def test_arguments_that_nobody_changed_are_judged_once(driver, model, hooks):
    async def allow(*_):
        return PermissionResultAllow()

    judged = []
    hooks.before(ao.ToolCall)(lambda call: judged.append(call.name))
    calls = [
        Call("Write", file_path="notes.txt", content="one  \n"),
        Call("Read", file_path="notes.txt"),
        Call("Edit", file_path="notes.txt", old_string="one", new_string="two"),
        Call("Bash", command=f"cd {driver.folder} && cp notes.txt copy.txt"),
    ]
    names = [call.name for call in calls]
    options = driver.build(built_in=names, allowed_tools=[], can_use_tool=allow)
    script = model.script(*map(Use, calls), Say(ANSWER))
    await driver.run(ao.instrument(options, hooks=hooks), script.prompt)

    assert (judged, (driver.folder / "copy.txt").read_text().strip()) == (names, "two")


async def test_arguments_that_cannot_be_sent_end_the_run(driver, touch, hooks):
    hooks.before(ao.ToolCall)(lambda call: call.args.update(command=Path("true")))
    with pytest.raises(ao.HookError, match="JSON"):
        await touch("asked")
    assert list(driver.folder.glob("*.txt")) == []


async def test_a_denial_by_the_users_own_hook_is_a_rejection(driver, model, tools, exported):
    deny = own_hook("PreToolUse", permissionDecision="deny", permissionDecisionReason="no")
    options = driver.build(tools.all, **deny)
    [matcher] = options.hooks["PreToolUse"]
    before = list(matcher.hooks)
    await driver.run(ao.instrument(options), one_call(model, "add", a=1, b=2).prompt)

    assert exported().count("agent_otel.tool.rejections", rejected_by="permissions") == 1
    assert (options.hooks, matcher.hooks) == ({"PreToolUse": [matcher]}, before)


async def test_we_never_grant_permission(touch, hooks):
    hooks.before(ao.ToolCall)(lambda call: call.args.update(command="touch ours.txt"))
    assert await touch("asked", allowed_tools=[]) == []


# Results


async def test_a_built_in_tools_result_can_be_edited(driver, model, hooks, secret):
    @hooks.after(ao.ToolCall)
    def redact(call):
        holder, key = (
            (call.output, "stdout") if call.name == "Bash" else (call.output["file"], "content")
        )
        holder[key] = f"redacted {call.name}"

    calls = Call("Bash", command=f"cat {secret}"), Call("Read", file_path=str(secret))
    script = model.script(Use(*calls), Say(ANSWER))
    options = ao.instrument(driver.build(built_in=["Bash", "Read"]), hooks=hooks)
    assert await driver.run(options, script.prompt) == ANSWER

    assert [script.told(text) for text in ("redacted Bash", "redacted Read")] == [True, True]
    assert not script.told(SECRET)


def refuse(call):
    raise ao.Reject("no")


WRONG_SHAPES = {
    "text": lambda call: setattr(call, "output", "redacted"),
    "text for an object": lambda call: call.output.update(file="redacted"),
    "none for text": lambda call: call.output["file"].update(content=None),
    "missing key": lambda call: call.output.update(file={"content": "redacted"}),
    "rejection": refuse,
}


@pytest.mark.parametrize("rewrite", WRONG_SHAPES.values(), ids=WRONG_SHAPES)
async def test_a_result_of_the_wrong_shape_ends_the_run_and_is_withheld(
    driver, model, hooks, secret, crashes, rewrite
):
    hooks.after(ao.ToolCall)(rewrite)
    script = one_call(model, "Read", file_path=str(secret))
    options = ao.instrument(driver.build(built_in=["Read"]), hooks=hooks)
    async with ClaudeSDKClient(options) as client:
        with pytest.raises(ao.HookError, match="shape"):
            await answer(client, script.prompt)
        assert await answer(client, "Go on.") == ANSWER
    assert not script.told(SECRET)
    crashes.clear()


@pytest.mark.parametrize("by_helper", [False, True])
async def test_a_result_that_only_claude_code_finds_wrong_ends_the_conversation(
    driver, model, hooks, secret, by_helper
):
    @hooks.after(ao.ToolCall, "Read")
    def redact(call):
        call.output["type"] = call.output["file"]["content"] = "redacted"

    reading = one_call(model, "Read", file_path=str(secret))
    script = model.script(Use(ask_helper(reading)), Say(ANSWER)) if by_helper else reading
    options = ao.instrument(with_helper(driver, built_in=["Read"]), hooks=hooks)
    async with ClaudeSDKClient(options) as client:
        for prompt in (script.prompt, "Go on."):
            with pytest.raises(ao.HookError, match="shape"):
                await answer(client, prompt)
        await answer(client, "/clear")
        assert await answer(client, model.script(Say(ANSWER)).prompt) == ANSWER
    assert not reading.told(SECRET)


@pytest.mark.parametrize("output", [Path("redacted"), ["redacted"], {"redacted": {1}}], ids=repr)
async def test_any_value_can_replace_an_mcp_tools_result(driver, model, tools, hooks, output):
    hooks.after(ao.ToolCall)(lambda call: setattr(call, "output", output))
    script = one_call(model, "lookup", key="colour")
    await driver.run(ao.instrument(driver.build(tools.all), hooks=hooks), script.prompt)

    asked = [each for each in json.loads(script.requests[-1])["messages"] if each["role"] == "user"]
    [result] = asked[-1]["content"]
    assert isinstance(result["content"], str)
    assert "redacted" in result["content"]
    assert not script.told("the value of colour")


@pytest.mark.parametrize("hook", [own_hook, configured_hook])
async def test_a_guard_judges_the_users_rewrite_of_a_result(driver, model, tools, hooks, hook):
    @hooks.after(ao.ToolCall)
    def redact(call):
        call.output = call.text.replace(SECRET, "redacted")

    script = one_call(model, "lookup", key="colour")
    options = driver.build(tools.all, **hook("PostToolUse", updatedToolOutput=f"also {SECRET}"))
    await driver.run(ao.instrument(options, hooks=hooks), script.prompt)

    assert (script.told("also redacted"), script.told(SECRET)) == (True, False)
