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

  # Agents in other languages: their GenAI spans become our metrics, in signal_to_metrics below.
  # Python is left out, so that a process with agent-otel never counts twice.
  filter/other_languages:
    error_mode: ignore
    trace_conditions:
      - resource.attributes["telemetry.sdk.language"] == "python"
      - resource.attributes["telemetry.sdk.language"] == nil
      - span.attributes["gen_ai.operation.name"] == nil or span.attributes["agent_otel.outcome"] != nil
  transform/span_labels:
    error_mode: ignore
    trace_statements:
      - set(span.attributes["gen_ai.provider.name"], span.attributes["gen_ai.system"])
        where span.attributes["gen_ai.provider.name"] == nil and span.attributes["gen_ai.system"] != nil
      - keep_matching_keys(span.attributes, "^(error[.]type|gen_ai[.](usage[.].+|.+[.](name|model)))$")
      - set(span.attributes["gen_ai.agent.name"], "") where span.attributes["gen_ai.agent.name"] == nil
      - truncate_all(span.attributes, 256)
      - set(span.attributes["error.type"], "_OTHER")
        where span.status.code == STATUS_CODE_ERROR and span.attributes["error.type"] == nil
      # A message in place of a type would make a series for each error.
      - set(span.attributes["error.type"], "_OTHER")
        where span.attributes["error.type"] != nil and not IsMatch(span.attributes["error.type"], "^[[:word:].:/*$-]+$")
      - set(span.attributes["outcome"], "ok")
      - set(span.attributes["outcome"], "error") where span.attributes["error.type"] != nil
  # Such an agent may send some of the same metrics itself.
  filter/made_from_spans:
    error_mode: ignore
    metric_conditions:
      - resource.attributes["telemetry.sdk.language"] != "python"
        and resource.attributes["telemetry.sdk.language"] != nil
        and IsMatch(metric.name, "^gen_ai[.]((invoke_agent|execute_tool|client.inference).duration|client.inference.usage.(input|output|cache_read.input)_tokens)$")

connectors:
  forward/accepted:
  forward/merged:
  signal_to_metrics:
    error_mode: ignore
    spans:
      - name: agent_otel.runs
        description: Runs that ended. A sub-agent's runs count under its own name.
        conditions: &run ['span.attributes["gen_ai.operation.name"] == "invoke_agent"']
        attributes: [&agent {key: gen_ai.agent.name}, {key: outcome}]
        sum: &one {value: "1.0", monotonic: true}
      - name: gen_ai.invoke_agent.duration
        description: Duration of a run, less time spent waiting for a person.
        unit: s
        conditions: *run
        attributes: [*agent, &operation {key: gen_ai.operation.name}, &error {key: error.type, optional: true}]
        histogram:
          value: &seconds Seconds(span.end_time - span.start_time)
          buckets: [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 51.2, 102.4, 204.8, 409.6,
                    900, 1800, 3600, 7200, 14400, 43200, 86400]

      - name: agent_otel.tool.failures
        description: Tool calls that ended in an error.
        conditions: &tool_call ['span.attributes["gen_ai.operation.name"] == "execute_tool"']
        attributes: [*agent, &tool {key: gen_ai.tool.name, optional: true}, {key: error.type}]
        sum: *one
      - name: gen_ai.execute_tool.duration
        description: Duration of a tool call. Rejected, paused and never-executed calls are left out.
        unit: s
        conditions: *tool_call
        attributes: [*agent, *tool, *error]
        histogram: &call_seconds
          value: *seconds
          buckets: [0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92]

      - name: gen_ai.client.inference.duration
        description: Duration of a model call.
        unit: s
        conditions: ['IsMatch(span.attributes["gen_ai.operation.name"], "^(chat|generate_content|text_completion)$")']
        attributes:
          - *agent
          - *operation
          - &provider {key: gen_ai.provider.name, default_value: unknown}
          - &model {key: gen_ai.request.model, optional: true}
          - &answered {key: gen_ai.response.model, optional: true}
          - *error
        histogram: *call_seconds
      # The Collector knows no prices. This count turns on the alert for unpriced tokens.
      - name: agent_otel.unpriced.calls
        description: Model calls missing from the cost, because their price or their usage is unknown.
        conditions:
          - IsMatch(span.attributes["gen_ai.operation.name"], "^(chat|generate_content|text_completion)$")
            and (span.attributes["error.type"] == nil or span.attributes["gen_ai.usage.input_tokens"] != nil)
        attributes: [*agent, *provider, *model]
        sum: *one
      # Tokens come from model calls only: an agent's span may repeat their total.
      - name: gen_ai.client.inference.usage.input_tokens
        description: Input tokens, with cache reads and writes, and those of embeddings.
        conditions:
          - IsMatch(span.attributes["gen_ai.operation.name"], "^(chat|generate_content|text_completion)$")
            and span.attributes["gen_ai.usage.input_tokens"] > 0
        attributes: &tokens [*agent, *operation, *provider, *model, *answered, {key: gen_ai.token.modality, default_value: unknown}]
        sum: {value: 'Double(span.attributes["gen_ai.usage.input_tokens"])', monotonic: true}
      - name: gen_ai.client.inference.usage.output_tokens
        description: Output tokens, reasoning included.
        conditions:
          - IsMatch(span.attributes["gen_ai.operation.name"], "^(chat|generate_content|text_completion)$")
            and span.attributes["gen_ai.usage.output_tokens"] > 0
        attributes: *tokens
        sum: {value: 'Double(span.attributes["gen_ai.usage.output_tokens"])', monotonic: true}
      - name: gen_ai.client.inference.usage.cache_read.input_tokens
        description: The part of the input tokens that was read from the provider's cache.
        conditions:
          - IsMatch(span.attributes["gen_ai.operation.name"], "^(chat|generate_content|text_completion)$")
            and span.attributes["gen_ai.usage.cache_read.input_tokens"] > 0
        attributes: *tokens
        sum: {value: 'Double(span.attributes["gen_ai.usage.cache_read.input_tokens"])', monotonic: true}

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
    traces/other_languages:
      receivers: [otlp]
      processors: [memory_limiter, filter/other_languages, transform/span_labels]
      exporters: [signal_to_metrics]
    # Nothing after this pipeline may refuse: a sender takes a refusal to mean "nothing was counted".
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, filter/made_from_spans]
      exporters: [forward/accepted]
    metrics/per_process:
      receivers: [forward/accepted]
      processors: [filter/per_process]
      exporters: [prometheus]
    metrics/deltas:
      receivers: [forward/accepted, signal_to_metrics]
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
