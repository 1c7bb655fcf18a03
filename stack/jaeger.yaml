# Jaeger v2, keeping a week of traces on disk. The defaults suit docker-compose.yml.
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:LISTEN_HOST:-0.0.0.0}:${env:JAEGER_OTLP_PORT:-4318}

exporters:
  jaeger_storage_exporter:
    trace_storage: disk

extensions:
  jaeger_storage:
    backends:
      disk:
        badger:
          ephemeral: false
          directories:
            keys: ${env:DATA_DIR:-/data}/traces
            values: ${env:DATA_DIR:-/data}/traces
          ttl:
            spans: 168h
  jaeger_query:
    enable_tracing: false # or it sends traces of itself to localhost:4317
    storage:
      traces: disk
    http:
      endpoint: ${env:LISTEN_HOST:-0.0.0.0}:${env:JAEGER_UI_PORT:-16686}
    grpc:
      endpoint: 127.0.0.1:${env:JAEGER_GRPC_PORT:-16685}

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    # No batching here: the Collector must hear "accepted" only once the spans are stored.
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none
