# Jaeger v2, keeping a week of traces on disk. The defaults suit docker-compose.yml.
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:LISTEN_HOST:-0.0.0.0}:${env:JAEGER_OTLP_PORT:-4318}

# This storage refuses a value of 65 kB, such as a long conversation captured as content, and the
# Collector would retry that batch for ever. So a large span is kept without its prompt, or failing
# that without any content. With another storage, keep only the first pipeline, with no processors.
processors:
  filter/keep_fitting:
    error_mode: ignore
    traces:
      span:
        - Len(String(attributes)) > 64600
        - Len(status.message) > 64600
      spanevent:
        - Len(String(attributes)) > 64600
  filter/keep_large:
    error_mode: ignore
    traces:
      span:
        - Len(String(attributes)) <= 64600
  attributes/cut_prompt:
    actions:
      - {action: delete, pattern: '^gen_ai\.(input\.messages|system_instructions|tool\.definitions)$'}
      - {action: upsert, key: agent_otel.cut, value: "the prompt: too large for Jaeger's storage"}
  attributes/cut_content:
    actions:
      - action: delete
        pattern: '\.(messages|arguments|result|steps|reasoning|reason|text|variables|records)$'
      - {action: upsert, key: agent_otel.cut, value: "all content: too large for Jaeger's storage"}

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
      processors: [filter/keep_fitting]
      exporters: [jaeger_storage_exporter]
    traces/without_prompt:
      receivers: [otlp]
      processors: [filter/keep_large, attributes/cut_prompt, filter/keep_fitting]
      exporters: [jaeger_storage_exporter]
    traces/without_content:
      receivers: [otlp]
      processors:
        - attributes/cut_prompt
        - filter/keep_large
        - attributes/cut_content
        - filter/keep_fitting
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none
