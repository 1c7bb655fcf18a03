"""Describes a call of one of LiteLLM's functions as a request."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any, Final, NamedTuple

from ...kit import (
    EmbeddingCall,
    ModelCall,
    Patches,
    ProviderCall,
    Request,
    provider_name,
    request_attributes,
    set_prompt_parts,
)
from . import results

# After the provider, a name may say which of its APIs to use.
_API_PREFIXES: Final = ("responses/", "converse/", "invoke/")


class Endpoint(NamedTuple):
    functions: tuple[str, str]  # Sync and async.
    operation: str
    positional: tuple[str, ...]
    input: str
    async_flag: str
    results: type[results.Results]
    inner_path: str | None = "litellm.main:"  # Newer releases export a dispatcher in its place.
    path: str = "litellm:"


ALL: Final = (
    Endpoint(
        ("completion", "acompletion"),
        "chat",
        ("model", "messages"),
        "messages",
        "acompletion",
        results.Chat,
    ),
    Endpoint(
        ("text_completion", "atext_completion"),
        "text_completion",
        ("prompt", "model"),
        "prompt",
        "acompletion",
        results.Text,
        None,
    ),
    Endpoint(
        ("embedding", "aembedding"),
        "embeddings",
        ("model", "input"),
        "input",
        "aembedding",
        results.Results,
    ),
    Endpoint(
        ("responses", "aresponses"),
        "chat",
        ("input", "model"),
        "input",
        "aresponses",
        results.Responses,
        "litellm.responses.main:",
    ),
    Endpoint(
        ("anthropic.messages.create", "anthropic_messages"),  # `acreate` calls the second.
        "chat",
        ("max_tokens", "messages", "model"),
        "messages",
        "is_async",
        results.Messages,
        None,
    ),
)


def describe(
    endpoint: Endpoint, patches: Patches, original: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Request:
    given = {**dict(zip(endpoint.positional, args, strict=False)), **kwargs}
    name, provider = model_and_provider(given)
    asked = given.get(endpoint.input)
    op: ProviderCall
    if endpoint.operation == "embeddings":
        op = EmbeddingCall(name, provider, asked)
    else:
        op = ModelCall(name, provider, asked)
        op.attributes["gen_ai.operation.name"] = endpoint.operation
        instructions = given.get("instructions") or given.get("system")
        set_prompt_parts(op, instructions, _tools(given))
    op.attributes |= request_attributes(given)

    def send(op: Any) -> Any:
        now = op.messages if isinstance(op, ModelCall) else op.input
        if now is asked:
            return original(*args, **kwargs)
        if (at := endpoint.positional.index(endpoint.input)) < len(args):
            return original(*args[:at], now, *args[at + 1 :], **kwargs)
        return original(*args, **{**kwargs, endpoint.input: now})

    is_mock = bool(given.get("mock_response") or given.get("mock_tool_calls"))
    return Request(op, send, endpoint.results(op, patches, is_mock, bool(given.get("stream"))))


def _tools(given: Mapping[str, Any]) -> Any:
    tools = given.get("tools") or given.get("functions")
    if given.get("web_search_options") is not None and isinstance(tools, list | tuple | None):
        return [*(tools or ()), {"type": "web_search"}]
    return tools


def model_and_provider(given: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """LiteLLM's own `get_llm_provider` is not asked: it may print, or log in to a provider."""
    litellm, model = sys.modules["litellm"], given.get("model")
    if not isinstance(model, str):
        return None, None
    model = litellm.model_alias_map.get(model, model)
    provider = given.get("custom_llm_provider")
    prefix, slash, rest = model.partition("/")
    if slash and (prefix == provider if provider else prefix in litellm.provider_list):
        provider, model = prefix, rest
    if model.startswith(_API_PREFIXES):
        model = model.partition("/")[2]
    provider = provider or litellm.model_cost.get(model, {}).get("litellm_provider")
    if not isinstance(provider, str):
        return model, None
    # Its names also tell the API, as `text-completion-openai` and `bedrock_converse` do.
    provider = str.removeprefix(provider, "text-completion-")
    family = next((each for each in ("bedrock", "vertex_ai") if provider.startswith(each)), None)
    return model, provider_name(family or provider)
