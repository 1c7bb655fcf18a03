"""Turns each framework's messages into the one shape that the GenAI conventions define."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from agent_otel.core.internal import StreamedAnswer
from agent_otel.telemetry.privacy import sanitise
from agent_otel.telemetry.privacy.sanitise import Copier

Part = dict[str, Any]
Message = dict[str, Any]

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "model": "assistant",
    "developer": "system",
    "function": "tool",
    "reasoning": "assistant",
    "request": "user",
    "response": "assistant",
}
_STANDARD_ROLES = ("system", "user", "assistant", "tool")
# How types end. Each built-in tool has its own, such as `web_search_call`.
_TOOL_CALLS = ("_call", "tool-call", "tool_use", "function")
_TOOL_RESULTS = ("tool_call_response", "tool-return", "tool_result", "_call_output")
_REASONING = ("thinking", "reasoning", "redacted_thinking")
_MEDIA = ("image", "audio", "video", "file", "document")
_PICTURES = ("image", "image_url", "input_image", "computer_screenshot")
_ADDRESSES = ("url", "uri", "file_url", "file_uri", "fileUri")
_NO_BYTES = "[cut: binary data]"


def convert(value: object, role: str, copier: Copier) -> list[Message]:
    """Converts a prompt or a response. `role` is the default for messages that have none.

    The newest are converted first, so that a size limit cuts the oldest.
    """
    items = _unwrap(value)
    messages: list[Message] = []
    for item in reversed(items):
        if not copier.take_item():
            note = sanitise.cut_mark(len(items) - len(messages), "earlier messages")
            messages.append({"role": "system", "parts": [{"type": "text", "content": note}]})
            break
        messages.append(_message(item, role, copier))
    return messages[::-1]


def convert_parts(blocks: Sequence[object], copier: Copier) -> list[Part]:
    return _parts(blocks, _part, copier)


def parse_json(value: object) -> object:
    """Parses JSON text of an object or a list. Returns any other value unchanged."""
    with suppress(Exception):  # Not JSON, or a proxy on which even isinstance raises.
        if isinstance(value, str) and len(value) <= sanitise.MAX_TEXT and value[:1] in ("{", "["):
            return json.loads(value)
    return value


def get(source: object, *names: str) -> Any:
    """The first of these keys or attributes that has a value."""
    if source is None or isinstance(source, str):
        return None
    for name in names:
        value = source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)
        if value is not None and not callable(value):
            return value
    return None


def word(source: object, *names: str) -> str:
    value = get(source, *names)
    return sanitise.name(value) if isinstance(value, str) else ""


def _unwrap(value: object) -> Sequence[object]:
    """The messages inside a response, a graph's state or a list."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, StreamedAnswer):
        return [{"role": "assistant", "content": str(value), "tool_calls": value.tool_calls}]
    for field, inner in (("choices", "message"), ("candidates", "content")):
        if isinstance(options := get(value, field), list):
            return [get(each, inner, "delta", "text") for each in options[: sanitise.MAX_ITEMS]]
    if word(value, "stopReason") and (message := get(get(value, "output"), "message")):
        return [message]  # From Bedrock's Converse.
    if not isinstance(value, Mapping) and get(content := get(value, "content"), "parts"):
        return [content]  # From ADK.
    inside = get(value, "messages")
    if inside is None and word(value, "object") == "response":
        inside = get(value, "output")
    return inside if isinstance(inside, list) else [value]


def _message(item: object, default_role: str, copier: Copier) -> Message:
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str):
        item = {"role": item[0], "content": item[1]}
    said = word(item, "role", "type", "kind")
    role = said if said in _STANDARD_ROLES else _ROLES.get(said, default_role)
    if said == "reasoning" or said.endswith("_call"):  # An item of OpenAI's Responses API.
        return {"role": "assistant", "parts": _parts([item], _part, copier)}
    # An application's own data may have a `content` field too, beside others that matter.
    is_data = not said and isinstance(item, Mapping) and len(item) > 1
    body = None if is_data else get(item, "content", "parts", "refusal")
    calls = get(item, "tool_calls")
    if role == "tool" and body is not None and get(item, "parts") is None:
        return {"role": role, "parts": [_tool_result(item, copier)]}
    blocks: Sequence[object]
    if body is None and not calls:
        blocks = [] if item is None or get(item, "role") else [item]
    elif isinstance(body, list | tuple):
        blocks = body
    else:
        blocks = [] if body is None or (isinstance(body, str) and not body) else [body]
    parts = _parts(blocks, _part, copier)
    # LangChain repeats Anthropic's tool_use blocks in tool_calls.
    if isinstance(calls, list) and not any(part["type"] == "tool_call" for part in parts):
        parts += _parts(calls, _tool_call, copier)
    if parts and all(part["type"] == "tool_call_response" for part in parts):
        role = "tool"  # Anthropic and Gemini send results as the user's.
    return {"role": role, "parts": parts}


def _parts(
    blocks: Sequence[object], read: Callable[[object, Copier], Part], copier: Copier
) -> list[Part]:
    parts: list[Part] = []
    for block in blocks:
        if isinstance(block, dict) and block.keys() == {"cachePoint"}:  # Bedrock's marker.
            continue
        if not copier.take_item():
            parts.append(_text("text", sanitise.cut_mark(len(blocks) - len(parts), "parts")))
            break
        parts.append(read(block, copier))
    return parts


def _part(block: object, copier: Copier) -> Part:
    if isinstance(block, str):
        return _text("text", copier.text(block))
    # A msgspec struct, as Mantis has, keeps its type out of its fields.
    kind = word(block, "type", "part_kind") or word(get(block, "__struct_config__"), "tag")
    if kind.endswith(_TOOL_CALLS):
        return _tool_call(block, copier)
    if kind.endswith(_TOOL_RESULTS):
        return _tool_result(block, copier)
    if (call := get(block, "function_call", "functionCall", "toolUse")) is not None:
        return _tool_call(call, copier)
    if (result := get(block, "function_response", "functionResponse", "toolResult")) is not None:
        return _tool_result(result, copier)
    if media := _media(block, kind, copier):
        return media
    if (thought := get(block, "reasoningContent")) is not None:  # Bedrock
        kind, block = "reasoning", get(thought, "reasoningText") or {"text": ""}
    block = get(get(block, "guardContent"), "text") or block
    names = ("text", "thinking", "reasoning", *(("content", "refusal") if kind else ()))
    text = get(block, *names)
    if kind in _REASONING and not isinstance(text, str):  # The rest of it is encrypted.
        pieces = text or get(block, "summary") or ()
        text = "\n".join(get(piece, "text") or "" for piece in pieces)
    if not isinstance(text, str):
        text = json.dumps(copier.copy(block), ensure_ascii=False)
    else:
        text = copier.text(text)
    is_reasoning = kind in _REASONING or get(block, "thought") is True
    return _text("reasoning" if is_reasoning else "text", text)


def _text(kind: str, content: str) -> Part:
    return {"type": kind, "content": content}


def _tool_call(block: object, copier: Copier) -> Part:
    function = get(block, "function", "custom") or block
    name = word(function, "name", "tool_name") or word(block, "type").removesuffix("_call")
    part: Part = {"type": "tool_call", "name": copier.text(name)}
    arguments = get(function, "arguments", "args", "input", "action", "queries", "code")
    if arguments is not None:
        part["arguments"] = copier.copy(parse_json(arguments))
    return _with_id(part, block, copier)


def _tool_result(block: object, copier: Copier) -> Part:
    response = get(block, "response", "output", "content")
    if isinstance(response, list):
        response = [_without_bytes(each) for each in response[: sanitise.MAX_ITEMS + 1]]
    response = copier.copy(_without_bytes(response))
    return _with_id({"type": "tool_call_response", "response": response}, block, copier)


def _without_bytes(block: object) -> object:
    """A tool may answer with a picture, as base64."""
    if isinstance(block, dict) and word(block, "type") in _PICTURES:
        url = word(block, "image_url") or word(get(block, "image_url"), "url")
        if url.startswith("data:") or word(get(block, "source"), "type") == "base64":
            return {"type": "blob", "modality": "image", "content": _NO_BYTES}
    return block


def _with_id(part: Part, block: object, copier: Copier) -> Part:
    if call_id := word(block, "tool_call_id", "tool_use_id", "toolUseId", "call_id", "id"):
        part["id"] = copier.text(call_id)
    return part


def _media(block: object, kind: str, copier: Copier) -> Part | None:
    """A part for an image, audio or a file, with its URI if it has one, but never its bytes."""
    if not kind:  # Bedrock names a block by its one key.
        kind = next((name for name in _MEDIA if get(get(block, name), "source")), "")
        block = get(block, kind) if kind else block
    source = get(block, "inline_data", "inlineData", "file_data", "fileData")
    if source is None and not any(name in kind for name in _MEDIA):
        return None
    if source is None or isinstance(source, str):  # OpenAI's `file_data` is the bytes themselves.
        source = get(block, "source", "image_url", "input_audio", "file") or block
    mime_type = word(source, "mime_type", "mimeType", "media_type")
    modality = next((name for name in _MEDIA[:3] if name in kind + mime_type), "document")
    part: Part = {"modality": modality}
    if mime_type:
        part["mime_type"] = copier.text(mime_type)
    if file_id := word(source, "file_id"):
        return {"type": "file", **part, "file_id": copier.text(file_id)}
    source = get(source, "s3Location") or source
    address = source if isinstance(source, str) else get(source, *_ADDRESSES)
    if isinstance(address, str) and not address.startswith("data:"):
        return {"type": "uri", **part, "uri": copier.text(address)}
    return {"type": "blob", **part, "content": _NO_BYTES}
