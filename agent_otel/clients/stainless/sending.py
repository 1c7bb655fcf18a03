"""`Sending`: the arguments of one call of a client's `request`."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterable, Mapping
from inspect import isawaitable
from typing import Any, Final, NamedTuple

from ...kit import run_sync

_RAW_HEADER: Final = "X-Stainless-Raw-Response"  # Set by `with_raw_response` and its like.
_LEFT_OUT: Final = ("NotGiven", "Omit")


class Sending(NamedTuple):
    request: Callable[..., Any]
    client: Any
    cast_to: Any
    options: Any
    rest: dict[str, Any]

    @property
    def path(self) -> str:
        return str(self.options.url).partition("?")[0]

    @property
    def origin(self) -> str:
        url = self.client.base_url
        return f"{url.scheme}://{url.host}"

    @property
    def is_streamed(self) -> bool:
        return bool(self.rest.get("stream"))

    @property
    def raw_header(self) -> dict[str, str]:
        value = (self.options.headers or {}).get(_RAW_HEADER)
        return {_RAW_HEADER: value} if isinstance(value, str) else {}

    def send(self, options: Any = None) -> Any:
        return self.request(self.client, self.cast_to, options or self.options, **self.rest)

    def body(self, *lists: str) -> dict[str, Any]:
        """What will be sent, `extra_body` included.

        An iterator under one of the keys in `lists` becomes a list, here and in the request, so
        that hooks can read it without using it up.
        """
        body: dict[str, Any] = {}
        for part in (self.options.json_data, self.options.extra_json):
            if part and isinstance(part, (dict, Mapping)):
                body.update(part)
        for key in lists:
            value = body.get(key, "")
            if not isinstance(value, (str, list, Mapping)) and isinstance(value, Iterable):
                body[key] = list(value)
                put(self.options, key, body[key])
        return {key: value for key, value in body.items() if type(value).__name__ not in _LEFT_OUT}

    def result_from(self, data: Any, status: int, headers: Mapping[str, str]) -> Any:
        """What the SDK would have returned, had the provider answered with `data`."""
        url = self.client.base_url
        httpx = sys.modules[type(url).__module__.partition(".")[0]]
        request = httpx.Request("POST", url, headers=self.raw_header)
        result = self.client._process_response(  # noqa: SLF001
            cast_to=self.cast_to,
            options=copy.copy(self.options),
            response=httpx.Response(status, headers=headers, json=data, request=request),
            stream=False,
            stream_cls=None,
        )
        # The body is at hand, so an async client has nothing to wait for.
        return run_sync(result) if isawaitable(result) else result  # type: ignore[arg-type]


def put(options: Any, key: str, value: Any) -> None:
    """Set a key of the body. The dictionaries may be the caller's, so they are replaced."""
    part = "extra_json" if key in (options.extra_json or ()) else "json_data"
    setattr(options, part, {**(getattr(options, part) or {}), key: value})
