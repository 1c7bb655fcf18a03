"""Serves the suite's scripts to Claude Code, as Anthropic's Messages API on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model_script import REQUEST_MODEL, RESPONSE_MODEL, Fail

_ERROR_TYPES = {400: "invalid_request_error", 429: "rate_limit_error", 529: "overloaded_error"}


class MessagesServer(ThreadingHTTPServer):
    """`failures` are answered first, once each, and leave the scripts where they are."""

    request_queue_size = 1024

    def __init__(self, model):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model, self.failures = model, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        # Claude Code has gone before its answer if it was interrupted.
        with contextlib.suppress(ConnectionError):
            self._answer(body)

    def _answer(self, body):
        script, turn = self._turn(body)
        if isinstance(turn, Fail):
            error = {"type": _ERROR_TYPES.get(turn.status, "api_error"), "message": turn.message}
            self._begin(turn.status, "application/json")
            self.wfile.write(json.dumps({"type": "error", "error": error}).encode())
            return
        self._begin(200, "text/event-stream")
        for event in _events(turn, json.loads(body)):
            if turn.stall and event["type"] == "content_block_stop":
                script.hang()
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def _turn(self, body):
        if self.path.partition("?")[0] != "/v1/messages":
            return None, Fail(404, f"the scripted model does not serve {self.path}")
        if self.server.failures:
            return None, self.server.failures.pop(0)
        try:
            return self.server.model.answer(_with_own_script_only(body))
        except LookupError as error:
            return None, Fail(message=str(error))

    def _begin(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def log_message(self, *args):
        pass


def _with_own_script_only(body):
    """An agent's request also has the prompts that it gave to sub-agents, which may still run."""
    request = json.loads(body)
    for message in request["messages"]:
        if message["role"] == "assistant":
            message["content"] = json.dumps(message["content"]).replace("script-", "script ")
    return json.dumps(request)


def _events(reply, request):
    """As from the real API, the first event has a placeholder for the output tokens."""
    tokens = reply.tokens
    usage = {
        "input_tokens": tokens.input - tokens.cached,
        "cache_read_input_tokens": tokens.cached,
        "output_tokens": 1,
    }
    given = reply.extra.get("usage", {})
    late = {
        key: given[key]
        for key in ("output_tokens", "iterations", "server_tool_use")
        if key in given
    }
    if given:
        usage = {key: value for key, value in given.items() if key not in late} | {
            "output_tokens": 1
        }
    model = RESPONSE_MODEL if request["model"] == REQUEST_MODEL else request["model"]
    message = {"id": reply.id, "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    for index, (block, delta) in enumerate(_blocks(reply, request)):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use" if reply.calls else "end_turn"},
        "usage": late
        or {
            "output_tokens": tokens.output,
            "output_tokens_details": {"thinking_tokens": tokens.reasoning},
        },
    }
    yield {"type": "message_stop"}


def _blocks(reply, request):
    if reply.text is not None:
        yield {"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}
    offered = {tool["name"].split("__")[-1]: tool["name"] for tool in request.get("tools", ())}
    for call in reply.calls:
        name = offered.get(call.name, call.name)
        yield (
            {"type": "tool_use", "id": call.id, "name": name, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(call.args)},
        )
