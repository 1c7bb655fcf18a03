"""What OpenAI's and Anthropic's SDKs share, since Stainless generates both.

Every helper, from `create` to `parse` and `stream`, ends in the client's `request`, with the body
as plain data. Resources keep the client's `post` from when they were made, so that is no seam.
"""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from ..kit import (
    ClientAdapter,
    Feature,
    HookError,
    ModelCall,
    ProviderCall,
    Request,
    Response,
    ResponseFormat,
    Route,
    Seam,
    request_attributes,
    run_sync,
    server_attributes,
)


class Results(ResponseFormat[Any]):
    def follow(self, result: Any, response: Response) -> Any:
        if not hasattr(result, "_iterator"):
            return super().follow(result, response)
        http, chunks = result.response, result._iterator  # noqa: SLF001
        close, aclose = http.close, http.aclose

        def close_and_leave() -> None:
            close()
            run_sync(response.leave(False))

        async def aclose_and_leave() -> None:
            await aclose()
            await response.leave(True)

        relay = response.arelay if hasattr(chunks, "__anext__") else response.relay
        result._iterator = relay(chunks)  # noqa: SLF001
        http.close, http.aclose = close_and_leave, aclose_and_leave
        response.keep_open(result)
        return result

    def write(self, op: Any, output: Any, original: Any) -> Any:
        if isinstance(output, str):
            raise HookError("a hook must give this SDK one of its own responses, not text")
        return output


class StainlessAdapter(ClientAdapter):
    @abstractmethod
    def call_for(
        self, client: Any, path: str, body: dict[str, Any]
    ) -> tuple[ProviderCall, str] | None:
        """The call that this request is, and the key of the body that holds its input."""

    def accepts(self, target: object) -> bool:
        return any(kind.__name__ == "BaseClient" for kind in type(target).__mro__)

    def features(self) -> list[Feature]:
        seams = [
            Seam(
                f"{self.framework.module}._base_client:{kind}APIClient.request",
                self.requests(self._describe),
                ("cast_to", "options"),
            )
            for kind in ("Sync", "Async")
        ]
        return [Feature("requests", [Route(seams)], sees=(ModelCall,))]

    def _describe(
        self, request: Callable[..., Any], client: Any, /, cast_to: Any, options: Any, **rest: Any
    ) -> Request | None:
        if type(options.json_data) is not dict:
            return None
        body = {**options.json_data, **(options.extra_json or {})}
        if (found := self.call_for(client, options.url.partition("?")[0], body)) is None:
            return None
        (op, key), url = found, client.base_url
        op.attributes |= request_attributes(body) | server_attributes(
            url.scheme, url.host, url.port
        )

        def send(op: Any) -> Any:
            given, sent = op.messages if isinstance(op, ModelCall) else op.input, options
            if given is not body.get(key):
                sent = copy.copy(options)
                sent.json_data = {**options.json_data, key: given}
            return request(client, cast_to, sent, **rest)

        return Request(op, send, Results(), f"{url.scheme}://{url.host}")
