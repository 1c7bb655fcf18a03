"""Amazon Bedrock's runtime, through boto3 or botocore. Calls of other services pass untouched."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, Final
from urllib.parse import urlsplit

from ...kit import (
    Attachment,
    ClientAdapter,
    Feature,
    ModelCall,
    Request,
    Route,
    Seam,
    note_unpriced,
    server_attributes,
)
from .. import BEDROCK
from . import converse, invoke, streams
from .attempts import PROVIDER, SERVICE, Attempts

_METHODS: Final = {
    "Converse": "converse",
    "ConverseStream": "converse_stream",
    "InvokeModel": "invoke_model",
    "InvokeModelWithResponseStream": "invoke_model_with_response_stream",
    "StartAsyncInvoke": "start_async_invoke",
}


class BedrockAdapter(ClientAdapter):
    def accepts(self, target: object) -> bool:
        return _is_runtime(target)

    def features(self) -> list[Feature]:
        base = "botocore.client:BaseClient"
        events = Seam("botocore.eventstream:EventStream.__iter__", streams.iterating)
        self._by_class = Route(
            [Seam(f"{base}.__init__", self._creating), events],
            loses="the requests of clients that were made before setup()",
        )
        shared = Route([Seam(f"{base}._make_api_call", self._calling), events])
        return [Feature("Bedrock's requests", [shared, self._by_class], sees=(ModelCall,))]

    def attach(self, target: Any, attachment: Attachment) -> Any:
        super().attach(target, attachment)
        if self._by_class.is_chosen:
            self._patch_methods(target)
        return target

    def _calling(self, call: Callable[..., Any]) -> Callable[..., Any]:
        watched = self.requests(self._describe)(call)

        def wrapper(client: Any, operation_name: str, api_params: Any) -> Any:
            chosen = watched if operation_name in _METHODS else call
            return chosen(client, operation_name, api_params)

        return wrapper

    # The public route. botocore makes a class for each client, with a method for each operation.

    def _creating(self, initialise: Callable[..., None]) -> Callable[..., None]:
        def wrapper(client: Any, /, *args: Any, **kwargs: Any) -> None:
            initialise(client, *args, **kwargs)
            with self.framework.contain:
                self._patch_methods(client)

        return wrapper

    def _patch_methods(self, client: Any) -> None:
        for operation, name in _METHODS.items() if _is_runtime(client) else ():
            describe = partial(self._describe_method, operation)
            self.patches.patch_class_of(client, name, self.requests(describe))

    def _describe_method(
        self, operation: str, method: Any, client: Any, /, *args: Any, **parameters: Any
    ) -> Request | None:
        def call(client: Any, operation: str, parameters: dict[str, Any]) -> Any:
            return method(client, *args, **parameters)

        return self._describe(call, client, operation, parameters)

    def _describe(
        self, call: Callable[..., Any], client: Any, operation: str, parameters: dict[str, Any]
    ) -> Request | None:
        if not _is_runtime(client):
            return None
        attempts = Attempts(client, partial(call, client, operation))
        is_stream = operation.endswith("Stream")
        if operation.startswith("Converse"):
            request = converse.request(parameters, attempts, is_stream)
        elif operation == "StartAsyncInvoke" or invoke.is_unread(parameters):
            note_unpriced(PROVIDER, parameters.get("modelId"))
            return None
        elif (body := invoke.body_of(parameters)) is None:
            what = "an invoke_model request whose body is not JSON that we can read"
            self.note_unseen(client, what, PROVIDER, parameters.get("modelId"))
            return None
        else:
            request = invoke.request(parameters, body, attempts, is_stream)
        url = urlsplit(client.meta.endpoint_url)
        request.op.attributes |= server_attributes(url.scheme, url.hostname, url.port)
        return request


def _is_runtime(client: Any) -> bool:
    """aiobotocore's clients derive from botocore's, but make their calls by themselves."""
    model = getattr(getattr(client, "meta", None), "service_model", None)
    is_bedrock = getattr(model, "service_name", None) == SERVICE
    return is_bedrock and not iscoroutinefunction(client.close)


ADAPTER: Final = BedrockAdapter(BEDROCK)
