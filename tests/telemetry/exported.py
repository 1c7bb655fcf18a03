"""What was captured, as the bytes that OTLP would carry."""

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans


def over_the_wire(request):
    return type(request).FromString(request.SerializeToString())


def traces(seen):
    return over_the_wire(encode_spans(seen.spans))


def metrics(seen):
    return over_the_wire(encode_metrics(seen.metrics_data))


def everything(seen):
    wire = traces(seen).SerializeToString() + metrics(seen).SerializeToString()
    return wire + repr(seen.logs).encode()
