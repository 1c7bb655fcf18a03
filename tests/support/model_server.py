"""A scripted model on loopback that speaks the wire formats in `model_formats`.

    with ModelServer() as model:
        script = model.script(Use(Call("add", a=1, b=2)), Say("3"))
        client = OpenAI(base_url=model.url, api_key="unused")

See `model_script` for the turns a script can hold and what it records.
"""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model_formats import (
    Anthropic,
    ChatCompletions,
    Converse,
    Embeddings,
    Gemini,
    GeminiEmbeddings,
    InvokeModel,
    Responses,
)
from tests.support.model_script import Fail, ScriptedModel


class ModelServer(ScriptedModel):
    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.release_all()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        # A client that was cancelled has gone before its answer.
        with contextlib.suppress(ConnectionError):
            self._answer(body)

    def _answer(self, body):
        try:
            wire = self._wire_format()
            script, turn = self.server.model.answer(body)
        except LookupError as error:
            turn = Fail(message=str(error))
        request = json.loads(body)
        if isinstance(turn, Fail):
            error = {"code": turn.status, "message": turn.message}
            is_bedrock = self.path.startswith("/model/")
            self._send_json(turn.status, error if is_bedrock else {"error": error})
        elif request.get("stream") or "stream" in self.path.lower():
            self._send_stream(wire, script, turn, request)
        else:
            if turn.stall:
                script.hang()
            headers = wire.headers(turn) if hasattr(wire, "headers") else {}
            self._send_json(200, wire.whole(turn), headers.items())

    def _wire_format(self):
        path = self.path.partition("?")[0]
        if path.endswith(("/messages", ":rawPredict", ":streamRawPredict")):
            return Anthropic()
        if path.endswith(("/converse", "/converse-stream")):
            return Converse()
        if path.endswith("/chat/completions"):
            return ChatCompletions()
        if path.endswith("/responses"):
            return Responses()
        if path.endswith("/embeddings"):
            return Embeddings()
        if "generatecontent" in path.lower():
            return Gemini()
        if path.endswith((":batchEmbedContents", ":embedContent", ":predict")):
            return GeminiEmbeddings(path.rpartition(":")[2])
        if path.endswith(("/invoke", "/invoke-with-response-stream")):
            return InvokeModel()
        raise LookupError(f"the scripted model does not serve {self.path}")

    def _send_json(self, status, payload, headers=()):
        data = json.dumps(payload).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        for name, value in headers:
            self.send_header(name, str(value))
        if status == 429:
            self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def _send_stream(self, wire, script, reply, request):
        self.send_response(200)
        self.send_header("Content-Type", wire.content_type)
        *early, last = map(wire.encode, wire.events(reply, request))
        if isinstance(wire, Converse):  # As Bedrock does. botocore waits for more of a plain body.
            self.send_header("Transfer-Encoding", "chunked")
            *early, last = (b"%x\r\n%b\r\n" % (len(each), each) for each in (*early, last))
            last += b"0\r\n\r\n"
        elif reply.breaks:
            self.send_header("Content-Length", str(sum(map(len, early)) + len(last)))
        self.end_headers()
        self.wfile.write(b"".join(early))
        if reply.breaks:
            return
        if reply.stall:
            script.hang()
        self.wfile.write(last + wire.stream_end)

    def log_message(self, *args):
        pass
