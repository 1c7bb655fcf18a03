"""A scripted stand-in for Claude Code, behind the real SDK. The real one is never started.

It follows the SDK's source and Anthropic's documentation of hooks, so tests that use it show that
the adapter fits the SDK, not that Claude Code sends just these messages.
"""

import asyncio
import collections
import itertools
import json
import uuid
from dataclasses import dataclass, field

from claude_agent_sdk import Transport

from tests.frameworks.drivers.base import ModelFailure
from tests.support.model_script import RESPONSE_MODEL

_TOTALS = {
    "input_tokens": "inputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
    "output_tokens": "outputTokens",
}


class Ended(Exception):
    """The loop ends early, with these fields in its result."""


@dataclass
class Session:
    """What Claude Code keeps on disk."""

    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    transcript: list = field(default_factory=list)
    deferred: dict | None = None
    totals: dict = field(default_factory=dict)  # By model, of every request ever made.


class ScriptedClaudeCode(Transport):
    def __init__(self, next_turn, options, sessions):
        self._next_turn, self._options = next_turn, options
        self._session = sessions.get(options.resume) or Session()
        sessions[self._session.id] = self._session
        self._out, self._replies, self._numbers = asyncio.Queue(), {}, itertools.count()
        self._turn = self._tools = None
        self._forwards_text, self._models, self._usages = False, {}, {}
        self.hooks, self.prompts, self._background = {}, [], []

    async def connect(self):
        pass

    def is_ready(self):
        return True

    async def end_input(self):
        self._out.put_nowait(None)

    async def close(self):
        for task in filter(None, (self._turn, *self._background)):
            task.cancel()

    async def read_messages(self):
        while (frame := await self._out.get()) is not None:
            if isinstance(frame, Exception):
                raise frame
            yield json.loads(json.dumps(frame))

    async def write(self, data):
        frame = json.loads(data)
        if frame["type"] == "control_response":
            reply = self._replies.pop(frame["response"]["request_id"])
            if not reply.done():
                reply.set_result(frame["response"].get("response") or {})
        elif frame["type"] == "control_request":
            if frame["request"]["subtype"] == "initialize":
                self.hooks = frame["request"]["hooks"] or {}
                self._forwards_text = frame["request"].get("forwardSubagentText", False)
            elif self._turn:
                self._turn.cancel()
            response = {"subtype": "success", "request_id": frame["request_id"], "response": {}}
            self._send("control_response", response=response)
        elif frame["message"]["content"] == "/clear":
            self._session.transcript, self._session.totals = [], {}
            self._send("conversation_reset", new_conversation_id="new", uuid="")
            self._send_result(usage={}, result="")
        else:
            self.prompts.append(frame["message"]["content"])
            self._session.transcript.append(frame["message"]["content"])
            if self._turn is None or self._turn.done():
                self._turn = asyncio.create_task(self._play())

    def crash(self, error):
        self._out.put_nowait(error)

    def _send(self, kind, **fields):
        self._out.put_nowait({"type": kind, "session_id": self._session.id, **fields})

    async def _ask(self, subtype, **request):
        number = str(next(self._numbers))
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        self._send("control_request", request_id=number, request={"subtype": subtype, **request})
        return await reply

    async def _hook(self, event, **fields):
        merged = {}
        for matcher in self.hooks.get(event, ()):
            for callback in matcher["hookCallbackIds"]:
                given = {"hook_event_name": event, **fields}
                reply = await self._ask("hook_callback", callback_id=callback, input=given)
                merged |= reply | reply.get("hookSpecificOutput", {})
        if merged.get("continue") is False:
            raise Ended({"terminal_reason": "hook_stopped"})
        return merged

    async def _play(self):
        self._usage = {"input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 0}
        self._send("system", subtype="init")
        try:
            if use := self._session.deferred:
                self._session.deferred = None
                await self._use(use, self._session.transcript, None)
            fields = {"result": await self._loop(self._session.transcript, None)}
        except Ended as ending:
            [fields] = ending.args
        except asyncio.CancelledError:
            fields = {"subtype": "error_during_execution", "terminal_reason": "aborted_streaming"}
        except Exception as error:
            return self.crash(error)
        return self._send_result(usage=self._usage, **fields)

    def _send_result(self, **fields):
        totals = {self.name_in_totals(model): sums for model, sums in self._session.totals.items()}
        fields = {"subtype": "success", "modelUsage": totals, **fields}
        fields.setdefault("is_error", fields["subtype"] != "success")
        self._send("result", duration_ms=1, duration_api_ms=1, num_turns=1, **fields)

    async def _loop(self, transcript, parent):
        for _ in range(self._options.max_turns or 100):
            reply, uses = await self._ask_model(transcript, parent)
            for use in uses:
                await self._use(use, transcript, parent)
            if not uses:
                verdict = await self._hook(
                    "SubagentStop" if parent else "Stop",
                    last_assistant_message=reply.text,
                    **_agent(parent),
                )
                if verdict.get("decision") != "block":
                    return reply.text
                transcript.append(verdict["reason"])
        raise Ended({"subtype": "error_max_turns"})

    async def _ask_model(self, transcript, parent):
        def say(message, **fields):
            self._send("assistant", message=message, parent_tool_use_id=parent, **fields)

        def stream(kind, **event):
            if self._options.include_partial_messages and not parent:
                self._send("stream_event", uuid="", event={"type": kind, **event})

        try:
            reply, hang = self._next_turn(json.dumps(transcript))
        except ModelFailure as failure:
            text = {"type": "text", "text": str(failure)}
            say({"model": "<synthetic>", "content": [text]}, error="invalid_request")
            raise Ended({"is_error": True, "result": str(failure)}) from None
        tokens = reply.tokens
        usage = {
            "input_tokens": tokens.input - tokens.cached,
            "cache_read_input_tokens": tokens.cached,
            "output_tokens": tokens.output,
        }
        model = self._models.get(parent) or RESPONSE_MODEL
        head = {"id": reply.id, "type": "message", "role": "assistant", "model": model}
        stream("message_start", message={**head, "usage": {**usage, "output_tokens": 1}})
        stream("content_block_delta", delta={"type": "text_delta", "text": reply.text or ""})
        await hang()
        uses = [
            {"type": "tool_use", "id": call.id, "name": _full_name(call.name), "input": call.args}
            for call in reply.calls
        ]
        for block in uses or [{"type": "text", "text": reply.text}]:
            transcript.append(block)
            if uses or not parent or self._forwards_text:
                say({**head, "content": [block], "usage": self.usage_in_messages(usage)})
        ending = {"stop_reason": "tool_use" if uses else "end_turn"}
        stream("message_delta", delta=ending, usage={"output_tokens": tokens.output})
        if not parent:
            self._usage = {name: self._usage[name] + count for name, count in usage.items()}
        self._usages[parent] = usage
        self.spend(model, usage)
        return reply, uses

    def spend(self, model, usage):
        sums = self._session.totals.setdefault(model, collections.Counter())
        sums.update({_TOTALS[name]: count for name, count in usage.items()})

    def name_in_totals(self, model):
        return model

    def usage_in_messages(self, usage):
        return usage

    async def _use(self, use, transcript, parent):
        content, is_error = await self._outcome_of(use, parent)
        block = {"type": "tool_result", "tool_use_id": use["id"], "content": content}
        transcript.append(block)
        message = {"role": "user", "content": [{**block, "is_error": is_error}]}
        self._send("user", message=message, parent_tool_use_id=parent)

    async def _outcome_of(self, use, parent):
        name = use["name"]
        if name not in ("Agent", "Bash", *await self._in_process_tools()):
            return f"No such tool available: {name}", True
        call = {"tool_name": name, "tool_use_id": use["id"], **_agent(parent)}
        verdict = await self._hook("PreToolUse", tool_input=use["input"], **call)
        args, decision = (
            verdict.get("updatedInput", use["input"]),
            verdict.get("permissionDecision"),
        )
        if decision == "defer":
            self._session.deferred = use
            raise Ended({"deferred_tool_use": use})
        if decision == "deny":
            return verdict["permissionDecisionReason"], True
        if decision == "ask":
            answer = await self._ask("can_use_tool", input=args, **call)
            if answer["behavior"] == "deny":
                return answer["message"], True

        if name == "Agent":
            output = await self._start_sub_agent(use["id"], args)
        elif name == "Bash":
            output = {"stdout": f"ran {args['command']}", "stderr": ""}
        else:
            meta = {"claudecode/toolUseId": use["id"]}
            params = {"name": name.split("__")[-1], "arguments": args, "_meta": meta}
            result = await self._mcp("tools/call", params)
            output = result["content"]
            if result.get("isError"):
                await self._hook("PostToolUseFailure", error=output[0]["text"], **call)
                return output, True
        verdict = await self._hook("PostToolUse", tool_response=output, **call)
        return json.dumps(verdict.get("updatedToolOutput", output)), False

    async def _start_sub_agent(self, call_id, args):
        task = {"task_id": _agent(call_id)["agent_id"], "tool_use_id": call_id, "uuid": ""}
        model = self._models[call_id] = args.get("model", RESPONSE_MODEL)
        about = {"agentId": task["task_id"], "resolvedModel": model}
        self._send(
            "system", subtype="task_started", description="", task_type="local_agent", **task
        )
        if args.get("run_in_background"):
            self._background.append(asyncio.create_task(self._outlive_turn(task, args["prompt"])))
            return {"status": "async_launched", **about}
        content = [{"type": "text", "text": await self._run_sub_agent(task, args["prompt"])}]
        # The usage is of its last request only.
        return {"status": "completed", "content": content, "usage": self._usages[call_id], **about}

    async def _run_sub_agent(self, task, prompt):
        text = await self._loop([prompt], task["tool_use_id"])
        self.end_task(task, "completed")
        return text

    async def _outlive_turn(self, task, prompt):
        """Work once the turn has ended, and then start a turn about the result."""
        await self._turn
        try:
            await self._run_sub_agent(task, prompt)
        except Ended:
            self.end_task(task, "stopped")
        self._turn = asyncio.create_task(self._play())

    def end_task(self, task, status):
        ending = {"status": status, "output_file": "", "summary": ""}
        self._send("system", subtype="task_notification", **ending, **task)

    async def _in_process_tools(self):
        if self._tools is None:
            client = {"name": "scripted", "version": "1"}
            hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
            await self._mcp("initialize", hello)
            listed = await self._mcp("tools/list", {})
            self._tools = [_full_name(tool["name"]) for tool in listed["tools"]]
        return self._tools

    async def _mcp(self, method, params):
        message = {"jsonrpc": "2.0", "id": next(self._numbers), "method": method, "params": params}
        reply = await self._ask("mcp_message", server_name="app", message=message)
        return reply["mcp_response"]["result"]


def _full_name(name):
    return name if name in ("Agent", "Bash") else f"mcp__app__{name}"


def _agent(parent):
    return {"agent_id": f"agent-{parent}"} if parent else {}
