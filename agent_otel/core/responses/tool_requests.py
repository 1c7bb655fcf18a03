"""Pieces together the tool calls that a streamed answer asks for."""

from __future__ import annotations

from typing import Any

from .fields import Fields, fields, first, listed, string


class StreamedAnswer(str):
    """The text of a stream, with the tool calls that came in it, in OpenAI's chat format."""

    tool_calls: list[dict[str, Any]]


class ToolRequests:
    __slots__ = ("_calls",)

    def __init__(self) -> None:
        # The id, the name and the pieces of the arguments, by the call's place in the answer.
        self._calls: dict[Any, tuple[Any, Any, list[Any]]] = {}

    def __bool__(self) -> bool:
        return bool(self._calls)

    def beside(self, text: str) -> StreamedAnswer:
        answer = StreamedAnswer(text)
        answer.tool_calls = [
            {"id": id, "function": {"name": name, "arguments": _joined(pieces)}}
            for id, name, pieces in self._calls.values()
        ]
        return answer

    def read_chat(self, deltas: Any) -> None:
        for delta in map(fields, listed(deltas)):
            function, place, id = fields(delta("function")), delta("index"), delta("id")
            known = self._calls.get(place)
            if known is not None and id and known[0] not in (None, id):
                # Some providers give every call the same index.
                self._calls = {object() if k == place else k: v for k, v in self._calls.items()}
            self._begin(place, id, function("name"))
            self._add(place, function("arguments"))

    def read_event(self, event: Fields) -> None:
        """One of OpenAI's Responses, or of Anthropic."""
        place = first(event, "index", "output_index")
        block = fields(first(event, "content_block", "item"))
        if block("type") in ("tool_use", "function_call"):
            self._calls.pop(place, None)  # A finished item is given again, whole.
            self._begin(place, first(block, "call_id", "id"), block("name"))
            self._add(place, block("arguments"))
        elif event("type") == "response.function_call_arguments.delta":
            self._add(place, event("delta"))
        elif self._calls:
            self._add(place, fields(event("delta"))("partial_json"))

    def read_converse(self, block: Fields) -> None:
        use, place = (
            fields(fields(first(block, "start", "delta"))("toolUse")),
            block("contentBlockIndex"),
        )
        if use("name"):
            self._begin(place, use("toolUseId"), use("name"))
        self._add(place, use("input"))

    def read_gemini(self, candidate: Fields) -> None:
        for part in map(fields, listed(fields(candidate("content"))("parts"))):
            call = fields(first(part, "functionCall", "function_call"))
            if call("name"):
                self._calls[len(self._calls)] = call("id"), call("name"), [call("args")]

    def _begin(self, place: Any, id: Any, name: Any) -> None:
        if place not in self._calls:
            self._calls[place] = string(id), string(name), []

    def _add(self, place: Any, piece: Any) -> None:
        if piece and place in self._calls:
            self._calls[place][2].append(piece)


def _joined(pieces: list[Any]) -> Any:
    is_text = all(isinstance(piece, str) for piece in pieces)
    return ("".join(pieces) or "{}") if is_text else pieces[-1]
