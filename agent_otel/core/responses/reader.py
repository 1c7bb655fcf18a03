"""Reads responses and stream chunks in OpenAI's, Anthropic's, Gemini's and Bedrock's formats."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..usage import Usage
from .bills import Bill
from .fields import Fields, fields, first, listed, string
from .tool_requests import ToolRequests

_SCALARS = (str, bytes, int, float)
_REASONS = ("finish_reason", "finishReason", "stop_reason", "stopReason")
# What a chat chunk, its choice and its delta may hold besides text.
_BILLED = ("usage", "x_groq", "error")
_ENDINGS = (*_REASONS, "error")
_TOOL_USES = ("tool_calls", "executed_tools")
_CONVERSE_EVENTS = (
    "messageStart",
    "contentBlockStart",
    "contentBlockDelta",
    "contentBlockStop",
    "messageStop",
    "internalServerException",
    "modelStreamErrorException",
    "serviceUnavailableException",
    "throttlingException",
    "validationException",
)


class Failure(NamedTuple):
    """What a provider says of a request that failed after it was accepted."""

    code: str | None
    message: str | None


def field(value: Any, *names: str) -> Any:
    """The first of `names` that is set on a mapping or an object."""
    if value is None or isinstance(value, _SCALARS):
        return None
    is_mapping = type(value) is dict or isinstance(value, Mapping)
    for name in names:
        found = value.get(name) if is_mapping else getattr(value, name, None)
        if found is not None:
            return found
    return None


def is_whole_response(value: Any) -> bool:
    return field(value, "choices", "role", "output") is not None


class ResponseReader:
    """The usage, text and ending read so far from one response or stream."""

    __slots__ = (
        "_is_completed",
        "bill",
        "failure",
        "finish_reasons",
        "id",
        "text_parts",
        "tool_requests",
    )

    def __init__(self) -> None:
        self._is_completed = False
        self.bill = Bill()
        self.failure: Failure | None = None
        self.finish_reasons: list[str] = []
        self.id: str | None = None
        self.text_parts: list[str] = []
        self.tool_requests = ToolRequests()

    @property
    def model(self) -> str | None:
        return self.bill.model

    @property
    def usage(self) -> Usage | None:
        """In a stream, zeros stand for a usage that has not come."""
        usage = self.bill.usage
        return None if usage is None or (self.text_parts and not usage.total_tokens) else usage

    @property
    def is_finished(self) -> bool:
        """Whether the provider has said that the answer is over."""
        return self._is_completed or bool(self.finish_reasons)

    def read_text(self, chunk: Any) -> bool:
        """Read a chat chunk that adds only text, as nearly all do. Any other is left unread."""
        if not (self.text_parts and self.id and self.bill.model):
            return False
        get = fields(chunk)
        if type(choices := get("choices")) is not list or len(choices) != 1:
            return False
        choice = fields(choices[0])
        delta = fields(choice("delta"))
        if type(text := delta("content")) is not str or not text:
            return False
        if any(map(get, _BILLED)) or any(map(choice, _ENDINGS)) or any(map(delta, _TOOL_USES)):
            return False
        self.text_parts.append(text)
        return True

    def read(self, response: Any) -> bool:
        """Read a response or a chunk. Returns whether it was a chunk."""
        if self.text_parts and self.read_text(response):
            return True
        piece: str | None
        get = fields(response)
        kind = string(get("type")) or ""
        if kind == "chunk" and get("chunk") is not None:  # From OpenAI's stream helper.
            return self.read(get("chunk"))
        if kind.startswith(("response.", "message_", "content_block_")):
            piece = self._read_event(kind, get)
        elif kind == "error":
            self._read_error_event(get)
            return self.failure is not None
        elif (choices := get("choices")) is not None:
            piece = self._read_chat(listed(choices), get)
        elif candidates := listed(get("candidates")):
            piece = self._read_gemini(candidates, get)
        elif fields(data := get("data"))("choices") is not None:  # From Mistral's SDK.
            return self.read(data)
        elif type(response) is dict and len(response) == 1 and _is_converse_event(response):
            piece = self._read_converse(*next(iter(response.items())))
        else:
            self._read_body(get)
            return False
        if piece is not None:
            self.text_parts.append(piece)
        return piece is not None

    def is_followed_by(self, response: Any) -> bool:
        """Whether this has read one whole response, and `response` is a different whole one."""
        if self.text_parts or self.id is None:
            return False
        other = ResponseReader()
        if other.read(response) or other.id in (None, self.id):
            return False
        return bool(other.finish_reasons) or is_whole_response(response)

    def _read_body(self, body: Fields) -> None:
        self.bill.read(body)
        if (id := first(body, "id", "response_id", "responseId")) is None:
            id = fields(body("ResponseMetadata"))("RequestId")  # Bedrock's has no other.
        self.id = string(id) or self.id
        self._read_reasons(body)
        if body("object") == "response":
            self._read_status(body("status"), body)
        elif body("stopReason") is not None:
            message = fields(fields(body("output"))("message"))
            for block in listed(message("content")):
                self._read_converse_tool(fields(block))

    def _read_reasons(self, *sources: Fields) -> None:
        reasons = [reason for source in sources if (reason := string(first(source, *_REASONS)))]
        self.finish_reasons = reasons or self.finish_reasons

    def _read_status(self, status: Any, response: Fields) -> None:
        if status == "completed":
            self._is_completed = True
        elif status == "failed":
            self._fail(fields(response("error")))
        elif status == "incomplete":
            self.finish_reasons = [
                string(fields(response("incomplete_details"))("reason")) or status
            ]

    def _fail(self, error: Fields) -> None:
        code = first(error, "code", "type")
        self.failure = Failure(None if code is None else str(code), string(error("message")))
        self.finish_reasons = ["error"]

    # These give a chunk's text, or None for a whole response.

    def _read_event(self, kind: str, event: Fields) -> str:
        delta = event("delta")
        if kind == "response.output_text.delta":
            return string(delta) or ""
        if (inner := first(event, "response", "message")) is not None:
            self._read_body(fields(inner))
            self._read_status(kind.removeprefix("response."), fields(inner))
        elif kind == "message_delta":
            self.bill.read(event)
            self._read_reasons(fields(delta))
        else:
            self.tool_requests.read_event(event)
        if kind == "response.error":
            self._read_error_event(event)
        return string(fields(delta)("text")) or ""

    def _read_error_event(self, event: Fields) -> None:
        if first(error := fields(event("error")), "code", "type") is not None:
            self._fail(error)
        elif event("sequence_number") is not None:
            self._fail(event)

    def _read_chat(self, listed_choices: Sequence[Any], body: Fields) -> str | None:
        self._read_body(body)
        choices = [fields(choice) for choice in listed_choices]
        self._read_reasons(*choices)
        choice = choices[0] if choices else fields(None)
        if error := body("error") or choice("error"):  # OpenRouter's, once it has sent a 200.
            self._fail(fields(error))
        delta = choice("delta")
        said = fields(choice("message") if delta is None else delta)
        if said("executed_tools"):  # Groq's
            self.bill.note_part("other_tool")
        if choices and delta is None and body("object") != "chat.completion.chunk":
            return None
        self.tool_requests.read_chat(said("tool_calls"))
        return string(said("content")) or ""

    def _read_gemini(self, candidates: Sequence[Any], body: Fields) -> str | None:
        self._read_body(body)
        self._read_reasons(*map(fields, candidates))
        # Its chunks look like whole responses, but only the last has a finish reason.
        if self.finish_reasons and not self.text_parts:
            return None
        self.tool_requests.read_gemini(fields(candidates[0]))
        return text_of(candidates[0]) or ""

    def _read_converse(self, kind: str, payload: Any) -> str:
        event = fields(payload)
        if kind == "metadata":
            self.bill.read(event)
        elif kind == "messageStop":
            self._read_reasons(event)
        elif kind.endswith("Exception"):
            self._fail({"code": kind, "message": event("message")}.get)
        else:
            self._read_converse_tool(fields(event("start")))
            self.tool_requests.read_converse(event)
        return string(fields(event("delta"))("text")) or ""

    def _read_converse_tool(self, block: Fields) -> None:
        if fields(block("toolUse"))("type") == "server_tool_use":
            self.bill.note_part("other_tool")


def _is_converse_event(event: dict[Any, Any]) -> bool:
    [(kind, payload)] = event.items()
    if kind == "metadata":
        return fields(fields(payload)("usage"))("inputTokens") is not None
    return kind in _CONVERSE_EVENTS


def text_of(value: Any, depth: int = 6) -> str | None:
    """The text in a response, a message or a content block; None if `value` is none of those."""
    if isinstance(value, str):
        return value
    if depth == 0:
        return None
    if alternatives := listed(field(value, "choices", "candidates")):
        return text_of(alternatives[0], depth - 1) or ""
    if messages := listed(field(value, "messages")):
        return text_of(messages[-1], depth - 1)
    is_message = field(value, "role") is not None
    if isinstance(value, Mapping) and not (is_message or _is_envelope(value)):
        return None
    inner = field(value, "output_text", "content", "parts", "message", "text", "output")
    if isinstance(inner, list | tuple):
        spoken = (part for part in inner if not field(part, "thought"))
        return "".join(text_of(part, depth - 1) or "" for part in spoken)
    if inner is None:
        return "" if is_message else None
    return text_of(inner, depth - 1)


def _is_envelope(value: Mapping[Any, Any]) -> bool:
    """Tells a provider's dict from a tool's result that happens to have a `content` key."""
    if value.keys() <= {"content", "parts", "text", "message", "index", "isError"}:
        return True
    return field(value, "type", "object", "finish_reason", "finishReason", "stopReason") is not None
