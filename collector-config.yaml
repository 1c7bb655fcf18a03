# OpenTelemetry Collector (contrib). The defaults suit docker-compose.yml; override any address
# through the environment.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-0.0.0.0}:${env:OTLP_GRPC_PORT:-4317}
      http:
        endpoint: ${env:LISTEN_HOST:-0.0.0.0}:${env:OTLP_HTTP_PORT:-4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 500

  # A filter drops what matches. Deltas are added up over all processes; the rest stay per process.
  filter/per_process:
    error_mode: ignore
    metric_conditions:
      - metric.aggregation_temporality == AGGREGATION_TEMPORALITY_DELTA
  filter/deltas:
    error_mode: ignore
    metric_conditions:
      - metric.aggregation_temporality != AGGREGATION_TEMPORALITY_DELTA
      # The rules take a total that falls for one that began again.
      - metric.type == METRIC_DATA_TYPE_SUM and not (datapoint.value_double >= 0.0 and datapoint.value_int >= 0)

  # The prometheus exporter adds a delta to a total of the same resource, scope and number type,
  # if it starts when the total ends. So all of these are made equal.
  transform/merge:
    error_mode: ignore
    metric_statements:
      - statements:
          - keep_keys(resource.attributes, ["service.name", "service.namespace", "deployment.environment.name"])
          - set(resource.attributes["agent_otel.merged"], "true")
      - statements:
          - set(scope.name, "")
          - set(scope.version, "")
          - set(scope.schema_url, "")
          - keep_keys(scope.attributes, [])
      - statements:
          - set(datapoint.start_time_unix_nano, 1)
          - set(datapoint.time_unix_nano, 1)
          - set(datapoint.value_double, datapoint.value_double + Double(datapoint.value_int)) where metric.type == METRIC_DATA_TYPE_SUM

  # Adding histograms loses their exemplars. Copies named exemplars_* carry the latest; their
  # values mean nothing.
  filter/exemplars:
    error_mode: ignore
    metric_conditions:
      - not IsMatch(metric.name, "^gen_ai.*(duration|first_chunk)")
      - Len(datapoint.exemplars) == 0
  transform/exemplars:
    error_mode: ignore
    metric_statements:
      - set(metric.name, Concat(["exemplars", metric.name], "."))
      - set(metric.aggregation_temporality, AGGREGATION_TEMPORALITY_CUMULATIVE)

connectors:
  forward/accepted:
  forward/merged:

exporters:
  otlp_http/jaeger:
    endpoint: ${env:JAEGER_OTLP_URL:-http://jaeger:4318}
    # Batching happens behind the queue, so a span is on disk before its sender is told "accepted".
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: 1073741824 # 1 GiB
      batch:
        sizer: bytes
        flush_timeout: 200ms
        min_size: 524288
        max_size: 4194304 # 4 MiB. Jaeger refuses a request of over 20 MiB for good.
    retry_on_failure:
      initial_interval: 1s
      max_interval: 10s
      max_elapsed_time: 0 # never give up

  # Prometheus scrapes this. A process that has exited stays here for metric_expiration.
  prometheus:
    endpoint: ${env:LISTEN_HOST:-0.0.0.0}:${env:AGENT_METRICS_PORT:-8889}
    metric_expiration: 5m
    enable_open_metrics: true # exemplars
    without_scope_info: true # or each upgrade of agent-otel would start new series
    # The environment labels every alert, and links to Jaeger need the service's own name.
    resource_constant_labels:
      included: [deployment.environment.name, service.name, agent_otel.merged]
    # Tells this Collector's copy of a process's totals from another's, so that they count once.
    const_labels:
      collector: ${env:HOSTNAME:-localhost}:${env:AGENT_METRICS_PORT:-8889}
    # Its adding is not atomic: with two consumers, or no queue, counts are lost.
    sending_queue: {num_consumers: 1, wait_for_result: true, block_on_overflow: true}

  # Logs are accepted and counted, not kept. Put your log store's exporter in their pipeline.
  debug:
    verbosity: basic

extensions:
  health_check:
    endpoint: ${env:LISTEN_HOST:-0.0.0.0}:${env:COLLECTOR_HEALTH_PORT:-13133}
  file_storage:
    directory: ${env:DATA_DIR:-/data}/queue
    create_directory: true
    compaction:
      on_rebound: true # give the disk back after an outage
      directory: ${env:DATA_DIR:-/data}/queue

service:
  extensions: [health_check, file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/jaeger]
    # Nothing after this pipeline may refuse: a sender takes a refusal to mean "nothing was counted".
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [forward/accepted]
    metrics/per_process:
      receivers: [forward/accepted]
      processors: [filter/per_process]
      exporters: [prometheus]
    metrics/deltas:
      receivers: [forward/accepted]
      processors: [filter/deltas, transform/merge]
      exporters: [prometheus, forward/merged]
    metrics/exemplars:
      receivers: [forward/merged]
      processors: [filter/exemplars, transform/exemplars]
      exporters: [prometheus]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [debug]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:LISTEN_HOST:-0.0.0.0}
                port: ${env:COLLECTOR_METRICS_PORT:-8888}
                without_type_suffix: true
                without_units: true
