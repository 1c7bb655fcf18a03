"""`Endpoint`: the format of one billed path of a provider's API."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from ...kit import EmbeddingCall, ModelCall

Json: TypeAlias = dict[str, Any]


class Endpoint(NamedTuple):
    input_key: str  # The key of the request's body that hooks get as `messages` or `input`.
    # Takes a response, which is empty if no request was sent, and gives it this text instead.
    with_text: Callable[[Json, str], Json] | None = None
    instructions_key: str = "instructions"
    kind: type[ModelCall] | type[EmbeddingCall] = ModelCall
    attributes: Mapping[str, str] = {}
    as_chunk: Callable[[Any], Any] | None = None  # For chunks that the core cannot read.
    provider: str | None = None  # Where the price list has this path as a provider of its own.
