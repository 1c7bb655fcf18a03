# The second tier of trace sampling: give this after --config=collector-config.yaml.
receivers:
  otlp:
    protocols:
      grpc:
        max_recv_msg_size_mib: 32 # the first tier accepts 20 over HTTP

processors:
  memory_limiter:
    limit_mib: 2000 # it holds every span for the wait

  filter/other_languages:
    trace_conditions: ['span.name != nil'] # the first tier has counted them

  tail_sampling:
    # From the arrival of a trace's first span to its verdict.
    decision_wait: ${env:SAMPLER_WAIT:-2m}
    num_traces: 100000
    block_on_overflow: true # or waiting traces would be dropped unjudged
    decision_cache:
      # A kept trace's later spans are kept too.
      sampled_cache_size: 500000
      # A dropped trace is forgotten at the next drop, so that its later spans get a new verdict.
      non_sampled_cache_size: 1
    policies:
      - name: went wrong
        type: ottl_condition
        ottl_condition:
          error_mode: ignore
          span:
            - span.status.code == STATUS_CODE_ERROR
            - span.attributes["agent_otel.outcome"] == "rejected"
            - span.attributes["agent_otel.outcome"] == "stopped"
            - span.name == "agent_otel.stalled"
          spanevent:
            - spanevent.name == "agent_otel.rejected" or spanevent.name == "agent_otel.stopped"

      # A span is sent when it ends, so the next two find the runs that may yet go wrong.
      - name: root still open
        type: and
        and:
          and_sub_policy:
            - name: no root
              type: not
              not:
                not_sub_policy:
                  name: root
                  type: ottl_condition
                  ottl_condition: {error_mode: ignore, span: [IsRootSpan()]}
            - name: more than late scores
              type: ottl_condition
              ottl_condition:
                error_mode: ignore
                span: ['span.attributes["gen_ai.evaluation.name"] == nil']
      - name: run outlives its root
        type: and
        and:
          and_sub_policy:
            - name: a call
              type: ottl_condition
              ottl_condition:
                error_mode: ignore
                span:
                  - span.attributes["gen_ai.agent.name"] != nil and span.attributes["gen_ai.operation.name"] != nil
            - name: no run
              type: not
              not:
                not_sub_policy:
                  name: run
                  type: string_attribute
                  string_attribute:
                    key: gen_ai.operation.name
                    values: [invoke_agent, invoke_workflow, invoke_runner]

      - name: share of the rest
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:SAMPLER_PERCENT:-10}

service:
  pipelines:
    traces:
      processors: [memory_limiter, tail_sampling]
