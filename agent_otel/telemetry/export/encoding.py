"""Encodes spans and log records as OTLP.

The SDK's encoder builds several messages for each attribute, and takes longer than all else that we
do for a span. Most attributes recur, so each is encoded once here. Joined protobuf bytes parse as
one message with all their fields.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind, StatusCode

from agent_otel.telemetry import catalog, sdk_compat

_MAX_KNOWN: Final = 4_000
_LONGEST_KNOWN: Final = 256
_SCALARS: Final = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}
_KINDS: Final = (None, *SpanKind)  # By their numbers in OTLP, whose 0 is "unspecified".
_LOCAL: Final = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE: Final = _LOCAL | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK


class _Attributes(dict[tuple[str, Any, type], bytes]):
    """Encoded attributes of one kind of message, by key, value and type: 1 equals True and 1.0."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def __missing__(self, entry: tuple[str, Any, type]) -> bytes:
        key, value, kind = entry
        encoded = self._encoded(key, value)
        is_words = kind is tuple and all(type(item) is str for item in value)
        if (kind in _SCALARS or is_words) and len(encoded) <= _LONGEST_KNOWN:
            if len(self) >= _MAX_KNOWN:
                self.clear()
            self[entry] = encoded
        return encoded

    def message(self, attributes: Mapping[str, Any]) -> Any:
        """A new message with these attributes. Raises for a value that OTLP cannot hold."""
        values = attributes.values()
        try:
            parts = [
                *map(self.__getitem__, zip(attributes, values, map(type, values), strict=True))
            ]
        except TypeError:  # A structured value has no hash.
            parts = [*map(self._encoded, attributes, values)]
        return self._kind.FromString(b"".join(parts))

    def _encoded(self, key: str, value: Any) -> bytes:
        message = self._kind()
        _set(message.attributes.add(key=key).value, value)
        return message.SerializeToString()  # type: ignore[no-any-return]


_OF_SPANS, _OF_EVENTS = _Attributes(Span), _Attributes(Span.Event)
_OF_LINKS, _OF_LOGS = _Attributes(Span.Link), _Attributes(LogRecord)


def _set(target: Any, value: Any) -> None:
    if name := _SCALARS.get(type(value)):
        setattr(target, name, value)
    elif isinstance(value, Mapping):
        target.kvlist_value.SetInParent()
        _add(target.kvlist_value.values, value)
    elif isinstance(value, bytes):
        target.bytes_value = value
    elif scalar := next((kind for kind in _SCALARS if isinstance(value, kind)), None):
        setattr(target, _SCALARS[scalar], value)
    elif isinstance(value, Sequence):
        target.array_value.SetInParent()
        for item in value:
            _set(target.array_value.values.add(), item)
    else:
        target.SetInParent()  # None is an empty value.


def _add(entries: Any, attributes: Mapping[str, Any] | None) -> None:
    for key, value in (attributes or {}).items():
        _set(entries.add(key=str(key)).value, value)


def span(source: ReadableSpan) -> Any:
    attributes, events, links = sdk_compat.parts_of(source)
    message, ids, parent = _OF_SPANS.message(attributes), source.context, source.parent
    message.trace_id, message.span_id = ids.trace_id.to_bytes(16), ids.span_id.to_bytes(8)
    if ids.trace_state:
        message.trace_state = ids.trace_state.to_header()
    if parent:
        message.parent_span_id = parent.span_id.to_bytes(8)
    message.flags = _REMOTE if parent and parent.is_remote else _LOCAL
    message.name, message.kind = source.name, _KINDS.index(source.kind)
    message.start_time_unix_nano = source.start_time or 0
    message.end_time_unix_nano = source.end_time or 0
    if (status := source.status).status_code is not StatusCode.UNSET:
        message.status.code = status.status_code.value
        message.status.message = status.description or ""
    for event in events:
        entry = _OF_EVENTS.message(sdk_compat.plain(event.attributes))
        entry.name, entry.time_unix_nano = event.name, event.timestamp
        entry.dropped_attributes_count = event.dropped_attributes
        message.events.append(entry)
    for link in links:
        entry, to = _OF_LINKS.message(sdk_compat.plain(link.attributes)), link.context
        entry.trace_id, entry.span_id = to.trace_id.to_bytes(16), to.span_id.to_bytes(8)
        entry.flags = _REMOTE if to.is_remote else _LOCAL
        entry.dropped_attributes_count = link.dropped_attributes
        message.links.append(entry)
    message.dropped_attributes_count = source.dropped_attributes
    message.dropped_events_count = source.dropped_events
    message.dropped_links_count = source.dropped_links
    return message


def spans_request(batch: Iterable[tuple[Any, Resource, Any]]) -> bytes:
    """Takes each span's message, resource and scope. Those two are slow to hash, so go by id."""
    request = ExportTraceServiceRequest()
    resources: dict[int, Any] = {}
    scopes: dict[tuple[int, int], Any] = {}
    for message, resource, scope in batch:
        if (group := scopes.get(key := (id(resource), id(scope)))) is None:
            if id(resource) not in resources:
                resources[id(resource)] = with_resource(request.resource_spans, resource)
            group = scopes[key] = resources[id(resource)].scope_spans.add()
            if scope is not None:
                group.scope.name, group.scope.version = scope.name or "", scope.version or ""
                group.schema_url = scope.schema_url or ""
                _add(group.scope.attributes, scope.attributes)
        group.spans.append(message)
    return request.SerializeToString()  # type: ignore[no-any-return]


def log(record: Any) -> Any:
    message, ids = _OF_LOGS.message(record.attributes), record.ids
    message.time_unix_nano, message.observed_time_unix_nano = record.at_ns, record.observed_ns
    message.severity_number, message.severity_text = record.severity, record.severity_text
    message.event_name = message.body.string_value = record.name
    if ids.trace_id:
        message.trace_id, message.span_id = ids.trace_id.to_bytes(16), ids.span_id.to_bytes(8)
        message.flags = ids.trace_flags
    return message


def logs_request(batch: Iterable[Any], resource: Resource) -> bytes:
    request = ExportLogsServiceRequest()
    our_scope(with_resource(request.resource_logs, resource).scope_logs).log_records.extend(batch)
    return request.SerializeToString()  # type: ignore[no-any-return]


def with_resource(groups: Any, resource: Resource) -> Any:
    group = groups.add(schema_url=resource.schema_url)
    _add(group.resource.attributes, resource.attributes)
    return group


def our_scope(groups: Any) -> Any:
    group = groups.add(schema_url=catalog.SCHEMA_URL)
    group.scope.name, group.scope.version = catalog.SCOPE, catalog.VERSION
    return group
