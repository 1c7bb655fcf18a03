"""A scripted `Reply` in each provider's wire format, whole or as a list of stream events."""

import base64
import json
import re
import struct
import zlib

from tests.support.model_script import RESPONSE_MODEL


def _pieces(text):
    return re.findall(r"\s*\S+", text or "")


def _without(fields, *names):
    return {name: value for name, value in fields.items() if name not in names}


class _ServerSentEvents:
    content_type = "text/event-stream"
    stream_end = b""

    def encode(self, event):
        return f"data: {json.dumps(event)}\n\n".encode()


class ChatCompletions(_ServerSentEvents):
    stream_end = b"data: [DONE]\n\n"

    def whole(self, reply):
        message = {"role": "assistant", "content": reply.text}
        if reply.calls:
            message["tool_calls"] = [self._call(call) for call in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": self._finish(reply)}
        return self._envelope(reply, "chat.completion", [choice], usage=self._usage(reply))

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
            # OpenRouter's usage chunk ends the answer a second time.
            again = chunk({}, self._finish(reply))["choices"] if "provider" in reply.extra else []
            yield self._envelope(reply, "chat.completion.chunk", again, usage=self._usage(reply))

    def _envelope(self, reply, kind, choices, **rest):
        head = {"id": reply.id, "object": kind, "created": 1, "model": RESPONSE_MODEL}
        return {**head, **_without(reply.extra, "usage"), "choices": choices, **rest}

    def _finish(self, reply):
        return "tool_calls" if reply.calls else "stop"

    def _call(self, call):
        function = {"name": call.name, "arguments": json.dumps(call.args)}
        return {"id": call.id, "type": "function", "function": function}

    def _usage(self, reply):
        tokens = reply.tokens
        return reply.extra.get("usage") or {
            "prompt_tokens": tokens.input,
            "completion_tokens": tokens.output,
            "total_tokens": tokens.input + tokens.output,
            "prompt_tokens_details": {"cached_tokens": tokens.cached},
            "completion_tokens_details": {"reasoning_tokens": tokens.reasoning},
        }


class Responses(_ServerSentEvents):
    def whole(self, reply):
        tokens = reply.tokens
        usage = {
            "input_tokens": tokens.input,
            "output_tokens": tokens.output,
            "total_tokens": tokens.input + tokens.output,
            "input_tokens_details": {"cached_tokens": tokens.cached, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
        }
        output = [self._call(call) for call in reply.calls] or [self._message(reply)]
        return {
            "id": f"resp_{reply.id}",
            "object": "response",
            "created_at": 1,
            "model": RESPONSE_MODEL,
            "status": "completed",
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": usage,
            **reply.extra,
            "output": [*reply.extra.get("output", ()), *output],
        }

    def events(self, reply, request):
        for number, (kind, fields) in enumerate(self._events(self.whole(reply))):
            yield {"type": f"response.{kind}", "sequence_number": number, **fields}

    def _events(self, response):
        begun = {**response, "status": "in_progress", "output": [], "usage": None}
        begun |= {"error": None, "incomplete_details": None, "service_tier": "auto"}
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
            elif item["type"] == "message":
                [part] = item["content"]
                where["content_index"] = 0
                yield "content_part.added", {**where, "part": {**part, "text": ""}}
                for piece in _pieces(part["text"]):
                    yield "output_text.delta", {**where, "delta": piece, "logprobs": []}
                yield "output_text.done", {**where, "text": part["text"], "logprobs": []}
                yield "content_part.done", {**where, "part": part}
            yield "output_item.done", {"output_index": index, "item": item}
        yield response["status"], {"response": response}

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
            "content": [
                {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
            ],
        }


class Gemini(_ServerSentEvents):
    def whole(self, reply):
        return self._last(reply, reply.text)

    def events(self, reply, request):
        *early, last = _pieces(reply.text) or [None]
        for piece in early:
            yield self._chunk(reply, [{"text": piece}])
        yield self._last(reply, last)

    def _chunk(self, reply, parts, **rest):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **rest}
        model = reply.extra.get("modelVersion", RESPONSE_MODEL)
        return {"responseId": reply.id, "modelVersion": model, "candidates": [candidate]}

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
        [more] = reply.extra.get("candidates", [{}])
        chunk = self._chunk(reply, calls or [{"text": text}], finishReason="STOP", **more)
        return {"usageMetadata": usage, **reply.extra, **chunk}


class Anthropic(_ServerSentEvents):
    def encode(self, event):
        return f"event: {event['type']}\n".encode() + super().encode(event)

    def whole(self, reply):
        tokens = reply.tokens
        uses = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.args}
            for call in reply.calls
        ]
        return {
            "id": f"msg_{reply.id}",
            "type": "message",
            "role": "assistant",
            "model": RESPONSE_MODEL,
            "content": uses or [{"type": "text", "text": reply.text}],
            "stop_reason": "tool_use" if uses else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": tokens.input - tokens.cached,
                "cache_read_input_tokens": tokens.cached,
                "output_tokens": tokens.output,
            },
            **reply.extra,
        }

    def events(self, reply, request):
        message = self.whole(reply)
        usage = message["usage"]
        early = {**_without(usage, "iterations", "server_tool_use"), "output_tokens": 1}
        begun = {**message, "content": [], "stop_reason": None, "usage": early}
        yield {"type": "message_start", "message": begun}
        for index, block in enumerate(message["content"]):
            if block["type"] == "text":
                empty = {**block, "text": ""}
                deltas = [{"type": "text_delta", "text": text} for text in _pieces(block["text"])]
            else:
                empty, pieces = {**block, "input": {}}, _pieces(json.dumps(block["input"]))
                deltas = [{"type": "input_json_delta", "partial_json": text} for text in pieces]
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        late = _without(usage, "cache_creation", "service_tier", "speed", "inference_geo")
        ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": late}
        yield {"type": "message_stop"}


class Converse:
    """Bedrock's. Its events are given as boto3 yields them."""

    content_type = "application/vnd.amazon.eventstream"
    stream_end = b""

    def headers(self, reply):
        return {"x-amzn-RequestId": reply.id}

    def encode(self, event):
        [(kind, payload)] = event.items()
        named = {":message-type": "event", ":event-type": kind, ":content-type": "application/json"}
        headers = b"".join(
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for name, value in named.items()
        )
        body = json.dumps(payload).encode()
        frame = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
        frame += struct.pack(">I", zlib.crc32(frame)) + headers + body
        return frame + struct.pack(">I", zlib.crc32(frame))

    def whole(self, reply):
        tokens = reply.tokens
        uses = [
            {"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.args}}
            for call in reply.calls
        ]
        return {
            "output": {"message": {"role": "assistant", "content": uses or [{"text": reply.text}]}},
            "stopReason": "tool_use" if uses else "end_turn",
            "metrics": {"latencyMs": 1},
            "usage": {
                "inputTokens": tokens.input - tokens.cached,
                "cacheReadInputTokens": tokens.cached,
                "outputTokens": tokens.output,
                "totalTokens": tokens.input + tokens.output,
            },
            **reply.extra,
        }

    def events(self, reply, request):
        response = self.whole(reply)
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(response["output"]["message"]["content"]):
            where = {"contentBlockIndex": index}
            if use := block.get("toolUse"):
                start = {"toolUse": _without(use, "input")}
                yield {"contentBlockStart": {**where, "start": start}}
                deltas = [{"toolUse": {"input": p}} for p in _pieces(json.dumps(use["input"]))]
            else:
                deltas = [{"text": piece} for piece in _pieces(block["text"])]
            for delta in deltas:
                yield {"contentBlockDelta": {**where, "delta": delta}}
            yield {"contentBlockStop": where}
        yield {"messageStop": {"stopReason": response["stopReason"]}}
        yield {"metadata": _without(response, "output", "stopReason")}


class InvokeModel(Converse):
    """Bedrock's. `extra` may hold the maker's `body` or `chunks`; the default is Anthropic's."""

    def headers(self, reply):
        counts = {"input": reply.tokens.input, "output": reply.tokens.output}
        named = {f"x-amzn-bedrock-{kind}-token-count": n for kind, n in counts.items() if n}
        return super().headers(reply) | named

    def whole(self, reply):
        return reply.extra.get("body") or Anthropic().whole(reply)

    def events(self, reply, request):
        *early, last = reply.extra.get("chunks") or Anthropic().events(reply, request)
        counts = {"inputTokenCount": reply.tokens.input, "outputTokenCount": reply.tokens.output}
        for chunk in (*early, {**last, "amazon-bedrock-invocationMetrics": counts}):
            yield {"chunk": {"bytes": base64.b64encode(json.dumps(chunk).encode()).decode()}}


class GeminiEmbeddings:
    def __init__(self, method):
        self._method = method

    def whole(self, reply):
        vector, tokens = {"values": [0.6, 0.8]}, reply.tokens.input
        counted = {**vector, "statistics": {"token_count": tokens}}
        return {
            "batchEmbedContents": {"embeddings": [vector]},
            "embedContent": {"embedding": vector, "usageMetadata": {"promptTokenCount": tokens}},
            "predict": {"predictions": [{"embeddings": counted}]},
        }[self._method] | reply.extra


class Embeddings:
    """OpenAI's. Script it with a reply whose tokens have no output."""

    def whole(self, reply):
        tokens = reply.tokens.input
        return {
            "object": "list",
            "model": "text-embedding-3-small",
            "data": [{"object": "embedding", "index": 0, "embedding": [0.6, 0.8]}],
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
            **reply.extra,
        }
