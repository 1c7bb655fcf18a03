"""A call of an `Embeddings` class is an `EmbeddingCall`. The SDK beneath it gives the tokens."""

from __future__ import annotations

import re
from typing import Any, Final

from ...core import internal
from ...kit import (
    Adapter,
    Call,
    EmbeddingCall,
    Format,
    Patches,
    Reading,
    Seam,
    Usage,
    provider_name,
)
from ...kit.recorders import sending_call
from .run import GraphRun, Method, site_of
from .runnables import first_argument

BASE: Final = Seam("langchain_core.embeddings:Embeddings")

# Modules that compute vectors locally. Tokenisers are not here: hosted embedders have them.
_LOCAL: Final = re.compile(
    r"(torch|onnxruntime|fastembed|llama_cpp|gpt4all|model2vec|spacy|sklearn|mlx|keras|tensorflow"
    r"|langchain_(core|community)\.embeddings\.fake)\b"
)
_INTEGRATION: Final = re.compile(r"langchain_(?!core|community|classic)(\w+)")
_MODEL_FIELDS: Final = ("model", "model_name", "model_id")


class _Vectors(Format[Any]):
    def __init__(self, embedder: Any) -> None:
        self._embedder = embedder

    def read(self, op: EmbeddingCall, result: Any) -> Reading:
        """One that made no request that we saw may have used any HTTP client, so it is unpriced."""
        op.name = op.name or type(self._embedder).__name__
        is_unreported = internal.joined_responses(op) is None and not op.usage
        if is_unreported and (_is_local(self._embedder) or not len(result)):
            op.cost = 0
            return Reading(result, usage=Usage(0))
        return Reading(result)


def watch(adapter: Adapter[GraphRun], patches: Patches) -> None:
    for name in ("embed_documents", "embed_query"):
        for twin in (name, f"a{name}"):
            wrap = adapter.intercept(EmbeddingCall, _embedded, twin != name)
            patches.patch_subclasses(BASE.value, twin, wrap)


def _embedded(method: Method, embedder: Any, /, *args: Any, **options: Any) -> Call | None:
    if (site := site_of(embedder)) is None or site.is_in_body_of(EmbeddingCall):
        return None  # As when `embed_query` calls `embed_documents`.
    fields = _fields(embedder)
    if any(isinstance(value, BASE.value) for value in fields.values()):
        return None  # Such as a cache. Only what it passes on is a call.
    names = (fields.get(key) for key in _MODEL_FIELDS)
    name = next((name for name in names if isinstance(name, str)), None)
    if (outer := sending_call()) is not None and outer.name == name:
        return None  # The app's own `ModelCall` stands for it.
    given, send = first_argument(method, embedder, args, options)
    op = site.place(EmbeddingCall(name, _provider(type(embedder)), given))
    internal.mark_as_from_client(op)
    return Call(site.active, op, lambda op: send(op.input), _Vectors(embedder))


def _fields(embedder: Any) -> dict[str, Any]:
    return getattr(embedder, "__dict__", {})


def _is_local(embedder: Any) -> bool:
    private = getattr(embedder, "__pydantic_private__", None) or {}
    parts = (embedder, *_fields(embedder).values(), *private.values())
    return any(_LOCAL.match(base.__module__) for part in parts for base in type(part).__mro__)


def _provider(kind: type) -> str | None:
    for base in kind.__mro__:
        if package := _INTEGRATION.match(base.__module__):
            if base.__name__.startswith("AzureOpenAI"):
                return provider_name("azure")
            return provider_name("bedrock" if package[1] == "aws" else package[1])
    return None
