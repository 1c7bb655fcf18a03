"""For whom and for what an operation runs: the attributes of `using`, and the user's labels."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import Any, Final, NamedTuple

from opentelemetry import baggage

from agent_otel.core import internal
from agent_otel.core.internal import Operation, Run, field
from agent_otel.telemetry.privacy import sanitise
from agent_otel.telemetry.privacy.content import Content

MAX_ATTRIBUTES: Final = 24
_ROOM: Final = 4_000
_CONVENTIONAL: Final = {"user_id": "user.id", "session_id": "gen_ai.conversation.id"}
# What a span itself says, which a block around it must not contradict.
_RESERVED: Final = (
    "agent_otel.",
    "error.",
    "gen_ai.operation.",
    "gen_ai.usage.",
    "gen_ai.agent.name",
)


class Dimensions(NamedTuple):
    """An operation shares its parent's instance, unless something has changed."""

    attributes: Mapping[str, Any]  # Ready for export.
    labels: tuple[str, ...]  # A value for each of the user's labels, or none at all.
    scope: Any
    found: Mapping[str, Any]  # Labels' values from elsewhere than `using`.


NONE: Final = Dimensions({}, (), None, {})


def of(
    op: Operation,
    inherited: Dimensions,
    keys: tuple[str, ...],
    content: Content,
    on_limit: sanitise.OnLimit,
) -> Dimensions:
    """`using` outranks a run's own metadata, which outranks its parent's, and that baggage."""
    scope, found = internal.scope_of(op), inherited.found
    if keys and (op.parent is None or isinstance(op, Run)):
        found = {key: value for key in keys if (value := _look_up(op, key, found)) is not None}
    if scope is inherited.scope and found == inherited.found:
        return inherited
    given = {**found, **scope.attributes} if scope else found
    labels = tuple(sanitise.name(given.get(key), on_limit) for key in keys)
    return Dimensions(
        exportable(given, content, on_limit), labels if any(labels) else (), scope, found
    )


def exportable(
    given: Mapping[str, Any], content: Content, on_limit: sanitise.OnLimit
) -> dict[str, Any]:
    if len(given) > MAX_ATTRIBUTES:
        on_limit("attributes")
    named = {
        _CONVENTIONAL.get(key, key): sanitise.name(value) if key in _CONVENTIONAL else value
        for key, value in islice(given.items(), MAX_ATTRIBUTES)
        if not key.startswith(_RESERVED)
    }
    return content.attributes(named, on_limit, _ROOM)


def _look_up(op: Operation, key: str, inherited: Mapping[str, Any]) -> str | None:
    sources: list[Any] = [op.attributes]
    if isinstance(op, Run):
        sources += (*internal.metadata_of(op), {"user_id": op.user_id, "session_id": op.session_id})
    for source in (*sources, inherited):
        try:
            if (value := field(source, key)) is not None:
                return sanitise.head(value)
        except Exception:  # The framework passes on whatever the app gave it.
            continue
    return sanitise.head(baggage.get_baggage(key)) or None
