"""Differences between OpenTelemetry releases, and every use of the SDK's private names.

Each function tests for what a release offers, not for its version number. Those that take a
provider, a span or an instrument do nothing for an implementation other than the SDK.
"""

# The SDK has no public way to do these things.
# ruff: noqa: SLF001

from __future__ import annotations

import importlib
import os
import threading
import uuid
import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Final

from opentelemetry import context
from opentelemetry.sdk.resources import PROCESS_PID, SERVICE_INSTANCE_ID, Resource
from opentelemetry.sdk.trace import ReadableSpan, Span
from opentelemetry.util import types
from opentelemetry.util._decorator import _agnosticcontextmanager

# Before 1.45 a span drops an attribute whose value is a map or a mixed list. The release that
# keeps them also widened the type of an attribute to that of a log body.
SPANS_KEEP_STRUCTURED_VALUES: Final = (
    getattr(types, "AttributeValue", types.AnyValue) == types.AnyValue
)

# Like `contextlib.contextmanager`, but the result can also decorate an async function.
sync_and_async_contextmanager: Final = _agnosticcontextmanager


def import_logs_module(package: str, name: str) -> Any:
    """Before 1.46 the logs modules begin with an underscore. From 1.46 that spelling warns."""
    try:
        return importlib.import_module(f"{package}.{name}")
    except ModuleNotFoundError:
        return importlib.import_module(f"{package}._{name}")


def uninstrumented_context() -> context.Context:
    """A context in which HTTP and gRPC instrumentation creates no spans."""
    return context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True)


def plain(attributes: Any) -> Mapping[str, Any]:
    """The SDK's own mappings are slow to walk."""
    if not attributes:
        return {}
    copied = attributes.copy() if hasattr(attributes, "copy") else attributes
    return copied if type(copied) is dict else dict(copied)


def parts_of(span: ReadableSpan) -> tuple[Mapping[str, Any], Collection[Any], Collection[Any]]:
    """An ended span's attributes, events and links. Its properties lock and copy, even none."""
    attributes, events, links = span._attributes, span._events, span._links
    return (
        getattr(attributes, "_dict", attributes) or {},
        getattr(events, "_dq", events),
        getattr(links, "_dq", links),
    )


def processor_of(span: object) -> Any:
    """The processor that will receive the span when it ends, or None."""
    return getattr(span, "_span_processor", None)


def sampler_of(span: object) -> Any:
    return getattr(span, "_sampler", None)


def replace_processor(span: Span, processor: Any) -> None:
    span._span_processor = processor


def replace_attributes(span: ReadableSpan, attributes: Mapping[str, Any]) -> None:
    """Works on a span that has ended, which `set_attributes` does not."""
    span._attributes = attributes


def reset_instruments(instruments: Iterable[object]) -> None:
    """In a forked child, discards what these instruments recorded in the parent."""
    for instrument in instruments:
        instrument = getattr(instrument, "_real_instrument", instrument)
        for storage in _storage_by_reader(instrument).values():
            storage._lock = threading.RLock()  # Another thread may have held it during the fork.
            storage._instrument_view_instrument_matches.pop(instrument, None)


def forget_series(gauge: object) -> None:
    """The SDK keeps each label set for ever, and past 2,000 of them it drops all labels."""
    gauge = getattr(gauge, "_real_instrument", gauge)
    for storage in _storage_by_reader(gauge).values():
        with storage._lock:
            storage._instrument_view_instrument_matches.pop(gauge, None)


def renew_identity_after_fork(resource: Resource) -> None:
    """Gives each forked child its own `service.instance.id`, so that workers' series stay apart.

    From 1.44 providers switch to a new resource after a fork. Before, they keep this object,
    which all their tracers, meters and loggers share, so it is changed in place.
    """
    reference = weakref.ref(resource)

    def renew() -> None:
        if (inherited := reference()) is None:
            return
        identity: dict[str, Any] = {SERVICE_INSTANCE_ID: str(uuid.uuid4())}
        if PROCESS_PID in inherited.attributes:
            identity[PROCESS_PID] = os.getpid()
        inherited._attributes = inherited.merge(Resource(identity))._attributes

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=renew)


def _storage_by_reader(provider_or_instrument: object) -> Mapping[Any, Any]:
    consumer = getattr(provider_or_instrument, "_measurement_consumer", None)
    return getattr(consumer, "_reader_storages", {})
