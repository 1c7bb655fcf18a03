"""Follows what `request` returns: a parsed object, a stream, or a raw response that has either."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from inspect import isawaitable
from typing import Any, Final

from ...kit import (
    HookError,
    JsonBody,
    Reading,
    Response,
    ResponseFormat,
    chain_of,
    run_sync,
)
from .endpoint import Endpoint, Json
from .sending import Sending, put

_OF_THE_BODY: Final = ("content-encoding", "content-length", "content-type", "transfer-encoding")


class Results(ResponseFormat[Any]):
    """One instance serves one call of `request`. `on_part` gets all that is read."""

    def __init__(
        self,
        sending: Sending,
        endpoint: Endpoint,
        given: Any = None,
        on_part: Callable[[Response, Any], None] | None = None,
    ) -> None:
        self._sending, self._endpoint, self._given = sending, endpoint, given
        self._on_part = on_part
        self._unparsed: Any = None  # The answer as it was before the SDK's `parse` helper.
        self._body: _OpenBody | None = None

    # Sending

    def send(self, op: Any = None) -> Any:
        sending, key = self._sending, self._endpoint.input_key
        options, self._unparsed = copy.copy(sending.options), None
        if op is not None:
            given = op.messages if hasattr(op, "messages") else op.input
            if given is not self._given:
                put(options, key, given)
        if callable(options.post_parser) or (sending.raw_header and sending.is_streamed):
            options.post_parser = partial(self._post_parse, options.post_parser)
        result = sending.send(options)
        if op is None or sending.is_streamed or not sending.raw_header:
            return result
        hooks = chain_of(op)
        return _read_whole(result) if hooks.after or hooks.around else result

    def _post_parse(self, post_parser: Any, parsed: Any) -> Any:
        """The SDK calls this with what it has parsed. For a raw response, that comes later."""
        if not self._sending.is_streamed:
            self._unparsed = parsed
        elif self._body is not None:
            self._body.read_as(parsed)
        return post_parser(parsed) if callable(post_parser) else parsed

    # Reading

    def follow(self, result: Any, response: Response) -> Any:
        read = self._reader(response)
        raw = getattr(result, "http_response", None) if self._sending.raw_header else None
        if raw is None and not self._sending.is_streamed:
            read(result)
        elif raw is None:
            _OpenBody(result.response, response, read, True).read_as(result)
            response.keep_open(result)
        elif raw.is_closed and not self._sending.is_streamed:
            with suppress(ValueError):  # The SDK hands on a body that is no JSON.
                read(data := raw.json())
                self._unparsed, self.builds_output = data, True
        else:
            self._body = _OpenBody(raw, response, read, self._sending.is_streamed)
            response.keep_open(raw)  # A stream that is parsed from it outlives `result`.
        return result

    def follow_error(self, response: Response) -> None:
        if self._unparsed is not None:
            response.read(self._unparsed)

    def _reader(self, response: Response) -> Callable[[Any], None]:
        as_chunk = self._endpoint.as_chunk if self._sending.is_streamed else None
        read = response.read if self._on_part is None else partial(self._on_part, response)
        return read if as_chunk is None else lambda chunk: read(as_chunk(chunk))

    def read(self, op: Any, result: Any) -> Reading:
        """Hooks get the parsed type, also where the caller has asked for a raw response."""
        build = getattr(self._sending.cast_to, "construct", None)
        if not self.builds_output:
            return Reading(result)
        is_object = build is not None and type(self._unparsed) is dict
        return Reading(build(**self._unparsed) if build and is_object else self._unparsed)

    # Writing

    def write(self, op: Any, output: Any, original: Any) -> Any:
        sending = self._sending
        if sending.is_streamed:
            if not sending.raw_header and hasattr(output, "response"):
                return output
            raise HookError("a hook can answer a streamed request only with the SDK's own stream")
        if isinstance(output, str):
            return self._result_from(self._with_text(op, output, original), original)
        if hasattr(output, "to_dict") and not sending.raw_header:
            return output
        if (data := _as_json(output)) is None:
            kind = type(output).__name__
            raise HookError(f"a hook must give text, a dict or the SDK's response, not a {kind}")
        return self._result_from(data, original)

    def _with_text(self, op: Any, text: str, original: Any) -> Json:
        if (with_text := self._endpoint.with_text) is None:
            raise HookError(f"a hook cannot give text as the answer of {self._sending.path}")
        answer = _as_json(original if self._unparsed is None else self._unparsed) or {}
        return with_text({"id": f"hook-{op.id}", "model": op.name, **answer}, text)

    def _result_from(self, data: Json, original: Any) -> Any:
        if (raw := getattr(original, "http_response", None)) is not None:
            kept = {name: value for name, value in raw.headers.items() if name not in _OF_THE_BODY}
            return self._sending.result_from(data, raw.status_code, kept)
        request_id = getattr(original, "_request_id", None)
        headers = dict.fromkeys(("x-request-id", "request-id"), request_id) if request_id else {}
        return self._sending.result_from(data, 200, headers)


class _OpenBody:
    """An HTTP body that has yet to be read: as bytes, unless a stream of chunks takes it over."""

    def __init__(
        self, http: Any, response: Response, read: Callable[[Any], None], is_streamed: bool
    ) -> None:
        self._response, self._read, self._is_taken = response, read, False
        take = JsonBody(read, not is_streamed).take
        close, aclose = http.close, http.aclose

        def relayed(parts: Callable[..., Any], relay: Callable[..., Any]) -> Any:
            def read_parts(*args: Any, **kwargs: Any) -> Any:
                source = parts(*args, **kwargs)
                is_taken, self._is_taken = self._is_taken, True  # httpx can give a body again.
                return source if is_taken else relay(source, take)

            return read_parts

        def close_and_leave() -> None:
            close()
            run_sync(response.leave(False))

        async def aclose_and_leave() -> None:
            await aclose()
            await response.leave(True)

        http.iter_bytes = relayed(http.iter_bytes, response.relay)
        http.aiter_bytes = relayed(http.aiter_bytes, response.arelay)
        http.close, http.aclose = close_and_leave, aclose_and_leave

    def read_as(self, stream: Any) -> None:
        """Follow the chunks that the SDK parses. They cost less, and its errors come with them."""
        if not self._is_taken and (chunks := getattr(stream, "_iterator", None)) is not None:
            response, self._is_taken = self._response, True
            relay = response.arelay if hasattr(chunks, "__anext__") else response.relay
            stream._iterator = relay(chunks, self._read)  # noqa: SLF001


def _read_whole(result: Any) -> Any:
    """Guards must judge a body before its caller can read it."""

    async def read_async() -> Any:
        await (raw := await result).http_response.aread()
        return raw

    if isawaitable(result):
        return read_async()
    result.http_response.read()
    return result


def _as_json(answer: Any) -> Json | None:
    if hasattr(answer, "to_dict"):
        return answer.to_dict(mode="json", warnings=False)  # type: ignore[no-any-return]
    return dict(answer) if isinstance(answer, Mapping) else None
