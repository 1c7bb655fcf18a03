"""A scripted `Reply` in three providers' wire formats, whole or as a list of stream events."""

import json
import re

from tests.support.model_script import RESPONSE_MODEL


def _pieces(text):
    return re.findall(r"\s*\S+", text or "")


class ChatCompletions:
    stream_end = "data: [DONE]\n\n"

    def whole(self, reply):
        message = {"role": "assistant", "content": reply.text}
        if reply.calls:
            message["tool_calls"] = [self._call(call) for call in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": self._finish(reply)}
        return self._envelope(reply, "chat.completion", [choice], usage=self._usage(reply.tokens))

    def events(self, reply, request):
        def chunk(delta, finish=None):
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            return self._envelope(reply, "chat.completion.chunk", [choice])

        yield chunk({"role": "assistant", "content": ""})
        for piece in _pieces(reply.text):
            yield chunk({"content": piece})
        for index, call in enumerate(reply.calls):
            yield chunk({"tool_calls": [{"index": index, **self._call(call)}]})
        yield chunk({}, self._finish(reply))
        # As at OpenAI, a stream carries usage only if the client asked for it.
        if (request.get("stream_options") or {}).get("include_usage"):
            usage = self._usage(reply.tokens)
            yield self._envelope(reply, "chat.completion.chunk", [], usage=usage)

    def _envelope(self, reply, kind, choices, **rest):
        head = {"id": reply.id, "object": kind, "created": 1, "model": RESPONSE_MODEL}
        return {**head, "choices": choices, **rest}

    def _finish(self, reply):
        return "tool_calls" if reply.calls else "stop"

    def _call(self, call):
        function = {"name": call.name, "arguments": json.dumps(call.args)}
        return {"id": call.id, "type": "function", "function": function}

    def _usage(self, tokens):
        return {
            "prompt_tokens": tokens.input,
            "completion_tokens": tokens.output,
            "total_tokens": tokens.input + tokens.output,
            "prompt_tokens_details": {"cached_tokens": tokens.cached},
            "completion_tokens_details": {"reasoning_tokens": tokens.reasoning},
        }


class Responses:
    stream_end = ""

    def whole(self, reply):
        tokens = reply.tokens
        usage = {
            "input_tokens": tokens.input,
            "output_tokens": tokens.output,
            "total_tokens": tokens.input + tokens.output,
            "input_tokens_details": {"cached_tokens": tokens.cached, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
        }
        return {
            "id": f"resp_{reply.id}",
            "object": "response",
            "created_at": 1,
            "model": RESPONSE_MODEL,
            "status": "completed",
            "output": [self._call(call) for call in reply.calls] or [self._message(reply)],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": usage,
        }

    def events(self, reply, request):
        for number, (kind, fields) in enumerate(self._events(self.whole(reply))):
            yield {"type": f"response.{kind}", "sequence_number": number, **fields}

    def _events(self, response):
        begun = {**response, "status": "in_progress", "output": [], "usage": None}
        yield "created", {"response": begun}
        for index, item in enumerate(response["output"]):
            where = {"output_index": index, "item_id": item["id"]}
            is_call = item["type"] == "function_call"
            empty = {**item, "status": "in_progress"}
            empty.update({"arguments": ""} if is_call else {"content": []})
            yield "output_item.added", {"output_index": index, "item": empty}
            if is_call:
                arguments = item["arguments"]
                yield "function_call_arguments.delta", {**where, "delta": arguments}
                yield "function_call_arguments.done", {**where, "arguments": arguments}
            else:
                [part] = item["content"]
                where["content_index"] = 0
                yield "content_part.added", {**where, "part": {**part, "text": ""}}
                for piece in _pieces(part["text"]):
                    yield "output_text.delta", {**where, "delta": piece, "logprobs": []}
                yield "output_text.done", {**where, "text": part["text"], "logprobs": []}
                yield "content_part.done", {**where, "part": part}
            yield "output_item.done", {"output_index": index, "item": item}
        yield "completed", {"response": response}

    def _call(self, call):
        return {
            "type": "function_call",
            "id": f"fc_{call.id}",
            "call_id": call.id,
            "name": call.name,
            "arguments": json.dumps(call.args),
            "status": "completed",
        }

    def _message(self, reply):
        return {
            "type": "message",
            "id": f"msg_{reply.id}",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": reply.text, "annotations": []}],
        }


class Gemini:
    stream_end = ""

    def whole(self, reply):
        return self._last(reply, reply.text)

    def events(self, reply, request):
        *early, last = _pieces(reply.text) or [None]
        for piece in early:
            yield self._chunk(reply, [{"text": piece}])
        yield self._last(reply, last)

    def _chunk(self, reply, parts, **rest):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **rest}
        return {"responseId": reply.id, "modelVersion": RESPONSE_MODEL, "candidates": [candidate]}

    def _last(self, reply, text):
        calls = [{"functionCall": {"name": call.name, "args": call.args}} for call in reply.calls]
        tokens = reply.tokens
        usage = {
            "promptTokenCount": tokens.input,
            "cachedContentTokenCount": tokens.cached,
            # Gemini counts thoughts apart from the answer.
            "candidatesTokenCount": tokens.output - tokens.reasoning,
            "thoughtsTokenCount": tokens.reasoning,
            "totalTokenCount": tokens.input + tokens.output,
        }
        chunk = self._chunk(reply, calls or [{"text": text}], finishReason="STOP")
        return {**chunk, "usageMetadata": usage}
