# promtool test rules alerts/rules_test.yml
# Each alert: quiet, firing with its exact text, and recovered. Samples are a minute apart.
# The awkward cases (first bursts, restarts, gaps) are in tests/stack/test_rules.py.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: half of the tool calls fail
    interval: 1m
    input_series:
      - series: gen_ai_execute_tool_duration_seconds_count{job="app", instance="1", gen_ai_agent_name="support", gen_ai_tool_name="search"}
        values: 0+10x5 50x4 60+10x14
      - series: agent_otel_tool_failures_total{job="app", instance="1", gen_ai_agent_name="support", gen_ai_tool_name="search", error_type="E"}
        values: 0x5 10+10x4 50x14
    alert_rule_test:
      - {alertname: AgentToolFailureRateHigh, eval_time: 5m}
      - alertname: AgentToolFailureRateHigh
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, severity: critical}
            exp_annotations:
              summary: "support: 50% of tool calls failed in 10 minutes (threshold 10%)."
              description: "Failures by tool: search (50)"
              runbook_url: docs/runbooks.md#agenttoolfailureratehigh
      - {alertname: AgentToolFailureRateHigh, eval_time: 25m}

  - name: one tool fails before it runs, among busier healthy ones
    interval: 1m
    input_series:
      - series: gen_ai_execute_tool_duration_seconds_count{job="app", instance="1", gen_ai_agent_name="support", gen_ai_tool_name="search"}
        values: 0+1000x25
      - series: agent_otel_tool_failures_total{job="app", instance="1", gen_ai_agent_name="support", gen_ai_tool_name="refund", error_type="E"}
        values: 0x5 10+10x4 50x14
    alert_rule_test:
      - {alertname: AgentToolFailureRateHigh, eval_time: 5m}
      - alertname: AgentToolFailureRateHigh
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, gen_ai_tool_name: refund, severity: critical}
            exp_annotations:
              summary: "support: 100% of refund calls failed in 10 minutes (threshold 10%)."
              description: "Failures by tool: refund (50)"
              runbook_url: docs/runbooks.md#agenttoolfailureratehigh
      - {alertname: AgentToolFailureRateHigh, eval_time: 25m}

  - name: half of the plans are rejected
    interval: 1m
    input_series:
      - series: agent_otel_plans_total{job="app", instance="1", gen_ai_agent_name="support"}
        values: 0+10x25
      - series: agent_otel_plan_rejections_total{job="app", instance="1", gen_ai_agent_name="support", rejected_by="critic"}
        values: 0x5 10+10x4 50x14
    alert_rule_test:
      - {alertname: AgentPlanRejectionRateHigh, eval_time: 5m}
      - alertname: AgentPlanRejectionRateHigh
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, severity: warning}
            exp_annotations:
              summary: "support: 50% of plans were rejected in 10 minutes (threshold 30%)."
              runbook_url: docs/runbooks.md#agentplanrejectionratehigh
      - {alertname: AgentPlanRejectionRateHigh, eval_time: 25m}

  - name: half of the runs fail, and cancelled ones are no failures
    interval: 1m
    input_series:
      - series: agent_otel_runs_total{job="app", instance="1", gen_ai_agent_name="support", outcome="cancelled"}
        values: 0+10x5 50x4 60+10x14
      - series: agent_otel_runs_total{job="app", instance="1", gen_ai_agent_name="support", outcome="error"}
        values: 0x5 10+10x4 50x14
    alert_rule_test:
      - {alertname: AgentRunFailureRateHigh, eval_time: 5m}
      - alertname: AgentRunFailureRateHigh
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, severity: critical}
            exp_annotations:
              summary: "support: 50% of runs failed in 10 minutes (threshold 10%)."
              runbook_url: docs/runbooks.md#agentrunfailureratehigh
      - {alertname: AgentRunFailureRateHigh, eval_time: 25m}

  - name: half of the model calls fail
    interval: 1m
    input_series:
      - series: gen_ai_client_inference_duration_seconds_count{job="app", instance="1", gen_ai_agent_name="support"}
        values: 0+10x5 50x4 60+10x14
      - series: gen_ai_client_inference_duration_seconds_count{job="app", instance="1", gen_ai_agent_name="support", error_type="Timeout"}
        values: 0x5 10+10x4 50x14
    alert_rule_test:
      - {alertname: AgentModelErrorRateHigh, eval_time: 5m}
      - alertname: AgentModelErrorRateHigh
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, severity: critical}
            exp_annotations:
              summary: "support: 50% of model calls failed in 10 minutes (threshold 10%)."
              runbook_url: docs/runbooks.md#agentmodelerrorratehigh
      - {alertname: AgentModelErrorRateHigh, eval_time: 25m}

  - name: half of the runs are slow
    interval: 1m
    input_series:
      - series: gen_ai_invoke_agent_duration_seconds_bucket{job="app", instance="1", gen_ai_agent_name="support", le="102.4"}
        values: 0x25
      - series: gen_ai_invoke_agent_duration_seconds_bucket{job="app", instance="1", gen_ai_agent_name="support", le="204.8"}
        values: 0+10x5 50x4 60+10x14
      - series: gen_ai_invoke_agent_duration_seconds_bucket{job="app", instance="1", gen_ai_agent_name="support", le="409.6"}
        values: 0+10x25
      - series: gen_ai_invoke_agent_duration_seconds_bucket{job="app", instance="1", gen_ai_agent_name="support", le="+Inf"}
        values: 0+10x25
    alert_rule_test:
      - {alertname: AgentRunsSlow, eval_time: 5m}
      - alertname: AgentRunsSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, severity: warning}
            exp_annotations:
              summary: "support: over 5% of runs in 10 minutes took longer than 3m 24s (95th percentile about 6m 29s)."
              runbook_url: docs/runbooks.md#agentrunsslow
      - {alertname: AgentRunsSlow, eval_time: 25m}

  - name: dollars run away, and a priced model's tokens raise no second alert
    interval: 1m
    input_series:
      - series: agent_otel_cost_usd_total{job="app", instance="1", gen_ai_agent_name="support", gen_ai_request_model="big"}
        values: 0+0.5x5 12.5+10x4 52.5x14
      - series: gen_ai_client_inference_usage_input_tokens_total{job="app", instance="1", gen_ai_agent_name="support", gen_ai_request_model="big"}
        values: 0+1000000x25
      - series: agent_otel_unpriced_calls_total{job="app", instance="1", gen_ai_agent_name="support", gen_ai_request_model="big"}
        values: 0x8 1x16
    alert_rule_test:
      - {alertname: AgentSpendHigh, eval_time: 5m}
      - alertname: AgentSpendHigh
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, severity: critical, unit: usd}
            exp_annotations:
              summary: "support: spent $51.50 in 10 minutes (threshold $10.00)."
              runbook_url: docs/runbooks.md#agentspendhigh
      - {alertname: AgentSpendHigh, eval_time: 25m}

  - name: an unpriced model's tokens run away
    interval: 1m
    input_series:
      - series: gen_ai_client_inference_usage_input_tokens_total{job="app", instance="1", gen_ai_agent_name="support", gen_ai_request_model="own"}
        values: 0x5 1000000+1000000x4 5000000x14
      - series: gen_ai_client_inference_usage_output_tokens_total{job="app", instance="1", gen_ai_agent_name="support", gen_ai_request_model="own"}
        values: 0+10000x25
      - series: agent_otel_unpriced_calls_total{job="app", instance="1", gen_ai_agent_name="support", gen_ai_request_model="own"}
        values: 0+10x25
    alert_rule_test:
      - {alertname: AgentSpendHigh, eval_time: 5m}
      - alertname: AgentSpendHigh
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, severity: critical, unit: tokens}
            exp_annotations:
              summary: "support: used 5.1M tokens of unpriced models in 10 minutes (threshold 3M)."
              runbook_url: docs/runbooks.md#agentspendhigh
      - {alertname: AgentSpendHigh, eval_time: 25m}

  - name: an open run goes silent
    interval: 1m
    input_series:
      - series: agent_otel_run_stalled_seconds{job="app", instance="1", gen_ai_agent_name="support"}
        values: 0+60x12 0x12
    alert_rule_test:
      - {alertname: AgentRunStalled, eval_time: 5m}
      - alertname: AgentRunStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, severity: critical}
            exp_annotations:
              summary: "support: an open run has done nothing for 12m 0s (threshold 5m 0s)."
              runbook_url: docs/runbooks.md#agentrunstalled
      - {alertname: AgentRunStalled, eval_time: 13m}

  - name: an open run keeps calling
    interval: 1m
    input_series:
      - series: agent_otel_run_calls_max{job="app", instance="1", gen_ai_agent_name="support"}
        values: 0+20x12 0x12
    alert_rule_test:
      - {alertname: AgentRunLooping, eval_time: 5m}
      - alertname: AgentRunLooping
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, severity: critical}
            exp_annotations:
              summary: "support: an open run has made 240 calls (threshold 100)."
              runbook_url: docs/runbooks.md#agentrunlooping
      - {alertname: AgentRunLooping, eval_time: 13m}

  - name: a hook crashes once
    interval: 1m
    input_series:
      - series: agent_otel_hook_errors_total{job="app", instance="1", gen_ai_agent_name="support", hook="audit"}
        values: _x6 1x19
    alert_rule_test:
      - {alertname: AgentHookErrors, eval_time: 5m}
      - alertname: AgentHookErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, hook: audit, severity: warning}
            exp_annotations:
              summary: "support: hook audit crashed 1 time(s) in 10 minutes."
              runbook_url: docs/runbooks.md#agenthookerrors
      - {alertname: AgentHookErrors, eval_time: 25m}

  - name: a process drops spans, and a lost metric export is no loss
    interval: 1m
    input_series:
      - series: agent_otel_telemetry_dropped_total{job="app", instance="1", signal="traces"}
        values: 0x5 10+10x4 50x14
      - series: agent_otel_telemetry_dropped_total{job="app", instance="1", signal="metrics"}
        values: 0+10x25
    alert_rule_test:
      - {alertname: AgentTelemetryDropped, eval_time: 5m}
      - alertname: AgentTelemetryDropped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, signal: traces, severity: warning}
            exp_annotations:
              summary: "app: lost 50 spans in 10 minutes."
              runbook_url: docs/runbooks.md#agenttelemetrydropped
      - {alertname: AgentTelemetryDropped, eval_time: 25m}

  - name: the Collector gives up on spans
    interval: 1m
    input_series:
      - series: otelcol_exporter_send_failed_spans{job="otel-collector", instance="1"}
        values: 0x5 10+10x4 50x14
    alert_rule_test:
      - {alertname: AgentTelemetryDropped, eval_time: 5m}
      - alertname: AgentTelemetryDropped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: otel-collector, signal: traces, severity: warning}
            exp_annotations:
              summary: "otel-collector: lost 50 spans in 10 minutes."
              runbook_url: docs/runbooks.md#agenttelemetrydropped
      - {alertname: AgentTelemetryDropped, eval_time: 25m}

  - name: the Collector is down
    interval: 1m
    input_series:
      - series: up{job="otel-collector", instance="1"}
        values: 1 1 0x10 1x12
    alert_rule_test:
      - {alertname: AgentTelemetryDropped, eval_time: 5m}
      - alertname: AgentTelemetryDropped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: otel-collector, signal: all, severity: critical}
            exp_annotations:
              summary: "1 Collector(s) unreachable for 5 minutes: no other agent alert can fire for what is sent there."
              runbook_url: docs/runbooks.md#agenttelemetrydropped
      - {alertname: AgentTelemetryDropped, eval_time: 13m}
