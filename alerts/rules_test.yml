# promtool test rules alerts/rules_test.yml
# Each alert: quiet, firing with its exact text, and recovered. Samples are a minute apart.
# The clock starts at 0, so links that look back have negative times.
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
              description: "Failures by tool: search E (50)"
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-180000000&end=1020000000&limit=20&tags=%7B%22error%22%3A%22true%22%2C%22gen_ai.operation.name%22%3A%22execute_tool%22%2C%22gen_ai.agent.name%22%3A%22support%22%2C%22gen_ai.tool.name%22%3A%22search%22%2C%22error.type%22%3A%22E%22%7D
              dashboard_url: http://localhost:3000/d/agent-otel-tools?from=-2880000&to=2520000&var-service=app&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=1#agenttoolfailureratehigh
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
              description: "Failures by tool: refund E (50)"
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-180000000&end=1020000000&limit=20&tags=%7B%22error%22%3A%22true%22%2C%22gen_ai.operation.name%22%3A%22execute_tool%22%2C%22gen_ai.agent.name%22%3A%22support%22%2C%22gen_ai.tool.name%22%3A%22refund%22%2C%22error.type%22%3A%22E%22%7D
              dashboard_url: http://localhost:3000/d/agent-otel-tools?from=-2880000&to=2520000&var-service=app&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=1#agenttoolfailureratehigh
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
              description: "Rejected by: critic (50)"
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-180000000&end=1020000000&limit=20&tags=%7B%22agent_otel.outcome%22%3A%22rejected%22%2C%22gen_ai.operation.name%22%3A%22plan%22%2C%22gen_ai.agent.name%22%3A%22support%22%2C%22agent_otel.rejected_by%22%3A%22critic%22%7D
              dashboard_url: http://localhost:3000/d/agent-otel-tools?from=-2880000&to=2520000&var-service=app&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=2#agentplanrejectionratehigh
      - {alertname: AgentPlanRejectionRateHigh, eval_time: 25m}

  - name: half of the runs fail, and cancelled ones are no failures
    interval: 1m
    input_series:
      - series: agent_otel_runs_total{job="app", instance="1", gen_ai_agent_name="support", outcome="cancelled"}
        values: 0+10x5 50x4 60+10x14
      - series: agent_otel_runs_total{job="app", instance="1", gen_ai_agent_name="support", outcome="error"}
        values: 0x5 10+10x4 50x14
      - series: gen_ai_invoke_agent_duration_seconds_count{job="app", instance="1", gen_ai_agent_name="support", error_type="OSError"}
        values: 0x5 2+2x4 10x14
      - series: gen_ai_invoke_agent_duration_seconds_count{job="app", instance="1", gen_ai_agent_name="support", error_type="KeyError"}
        values: 0x5 8+8x4 40x14
    alert_rule_test:
      - {alertname: AgentRunFailureRateHigh, eval_time: 5m}
      - alertname: AgentRunFailureRateHigh
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, severity: critical}
            exp_annotations:
              summary: "support: 50% of runs failed in 10 minutes (threshold 10%)."
              description: "Errors: KeyError (40), OSError (10)"
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-2880000000&end=1020000000&limit=20&tags=%7B%22error%22%3A%22true%22%2C%22gen_ai.agent.name%22%3A%22support%22%2C%22error.type%22%3A%22KeyError%22%7D
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000&var-service=app&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=3#agentrunfailureratehigh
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
              description: "Failures by model: Timeout (50)"
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-180000000&end=1020000000&limit=20&tags=%7B%22error%22%3A%22true%22%2C%22gen_ai.agent.name%22%3A%22support%22%2C%22error.type%22%3A%22Timeout%22%7D
              dashboard_url: http://localhost:3000/d/agent-otel-models?from=-2880000&to=2520000&var-service=app&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=6#agentmodelerrorratehigh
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
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-958000000&end=1020000000&limit=20&tags=%7B%22gen_ai.agent.name%22%3A%22support%22%7D&minDuration=204.8s
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000&var-service=app&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=7#agentrunsslow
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
              description: "By model: big ($51.50)"
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-180000000&end=1020000000&limit=20&tags=%7B%22gen_ai.agent.name%22%3A%22support%22%2C%22gen_ai.request.model%22%3A%22big%22%7D
              dashboard_url: http://localhost:3000/d/agent-otel-models?from=-2880000&to=2520000&var-service=app&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=8#agentspendhigh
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
              description: "Calls by model: own (100)"
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-180000000&end=1020000000&limit=20&tags=%7B%22gen_ai.agent.name%22%3A%22support%22%2C%22gen_ai.request.model%22%3A%22own%22%7D
              dashboard_url: http://localhost:3000/d/agent-otel-models?from=-2880000&to=2520000&var-service=app&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=8#agentspendhigh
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
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-900000000&end=1020000000&limit=20&tags=%7B%22gen_ai.agent.name%22%3A%22support%22%7D&operation=agent_otel.stalled
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000&var-service=app&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=9#agentrunstalled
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
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-180000000&end=1020000000&limit=20&tags=%7B%22gen_ai.agent.name%22%3A%22support%22%7D
              dashboard_url: http://localhost:3000/d/agent-otel-tools?from=-2880000&to=2520000&var-service=app&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=10#agentrunlooping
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
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-180000000&end=1020000000&limit=20&tags=%7B%22gen_ai.agent.name%22%3A%22support%22%2C%22agent_otel.hook%22%3A%22audit%22%7D
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000&var-service=app&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=12#agenthookerrors
      - {alertname: AgentHookErrors, eval_time: 25m}

  - name: a process drops spans, and a lost export of totals is no loss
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
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-180000000&end=1020000000&limit=20
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000&var-service=app
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=13#agenttelemetrydropped
      - {alertname: AgentTelemetryDropped, eval_time: 25m}

  - name: a lost export of deltas is a loss, even one told to a Collector that has just come back
    interval: 1m
    input_series:
      - series: agent_otel_telemetry_dropped_total{job="app", instance="c", agent_otel_merged="true", signal="metrics"}
        values: _x8 3x5
      - series: up{job="agents", instance="c"}
        values: 1 0x6 1x5
    alert_rule_test:
      - {alertname: AgentTelemetryDropped, eval_time: 5m}
      - alertname: AgentTelemetryDropped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, signal: metrics, severity: warning}
            exp_annotations:
              summary: "app: lost 3 exports of metrics in 10 minutes."
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-180000000&end=1020000000&limit=20
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000&var-service=app
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=13#agenttelemetrydropped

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
              traces_url: http://localhost:16686/search
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=13#agenttelemetrydropped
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
              traces_url: http://localhost:16686/search
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=13#agenttelemetrydropped
      - {alertname: AgentTelemetryDropped, eval_time: 13m}
      - {alertname: AgentCollectorDown, eval_time: 5m}
      - alertname: AgentCollectorDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: otel-collector, severity: critical}
            exp_annotations:
              summary: "1 Collector(s) down for 5 minutes: no other agent alert can fire for what is sent there."
              traces_url: http://localhost:16686/search
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=15#agentcollectordown
      - {alertname: AgentCollectorDown, eval_time: 13m}

  - name: Jaeger takes no spans
    interval: 1m
    input_series:
      - series: otelcol_exporter_queue_size{job="otel-collector", instance="1", exporter="jaeger", data_type="traces"}
        values: 0 0 500x10 0x3
      - series: otelcol_exporter_sent_spans{job="otel-collector", instance="1", exporter="jaeger"}
        values: 9x12 20x3
    alert_rule_test:
      - {alertname: AgentTracesNotStored, eval_time: 6m}
      - alertname: AgentTracesNotStored
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: otel-collector, severity: warning}
            exp_annotations:
              summary: "Jaeger has taken no spans from 1 Collector(s) for 5 minutes: recent traces cannot be opened."
              traces_url: http://localhost:16686/search
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=14#agenttracesnotstored
      - {alertname: AgentTracesNotStored, eval_time: 13m}

  - name: a job's one run fails, and then it is late
    interval: 1m
    input_series:
      - series: agent_otel_runs_total{job="jobs/app", instance="1", deployment_environment_name="live", gen_ai_agent_name="nightly", outcome="error"}
        values: _ 1x3 stale
      - series: gen_ai_invoke_agent_duration_seconds_count{job="jobs/app", instance="1", deployment_environment_name="live", gen_ai_agent_name="nightly", error_type="E"}
        values: _ 1x3 stale
      - series: agent_otel_runs_total{job="jobs/app", instance="2", deployment_environment_name="live", gen_ai_agent_name="nightly", outcome="ok"}
        values: _x13 1x3
      - series: agent_otel:threshold:seconds_between_runs{gen_ai_agent_name="nightly"}
        values: 600x15
    alert_rule_test:
      - {alertname: AgentOnlyRunsFailed, eval_time: 3m}
      - alertname: AgentOnlyRunsFailed
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: jobs/app, deployment_environment_name: live, gen_ai_agent_name: nightly, severity: critical}
            exp_annotations:
              summary: "nightly: 1 run(s) failed in the last hour, and there were no others."
              description: "Errors: E (1)"
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-85680000000&end=1020000000&limit=20&tags=%7B%22error%22%3A%22true%22%2C%22gen_ai.agent.name%22%3A%22nightly%22%2C%22deployment.environment.name%22%3A%22live%22%2C%22error.type%22%3A%22E%22%7D
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000&var-service=jobs%2Fapp&var-environment=live&var-agent=nightly
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=4#agentonlyrunsfailed
      - {alertname: AgentOnlyRunsFailed, eval_time: 14m}
      - {alertname: AgentRunOverdue, eval_time: 11m}
      - alertname: AgentRunOverdue
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: jobs/app, deployment_environment_name: live, gen_ai_agent_name: nightly, severity: critical}
            exp_annotations:
              summary: "nightly: should have run, but no run has ended for 11m 0s."
              traces_url: http://localhost:16686/search?service=app&lookback=custom&start=-86340000000&end=1020000000&limit=20&tags=%7B%22gen_ai.agent.name%22%3A%22nightly%22%2C%22deployment.environment.name%22%3A%22live%22%7D
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000&var-service=jobs%2Fapp&var-environment=live&var-agent=nightly
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=5#agentrunoverdue
      - {alertname: AgentRunOverdue, eval_time: 14m}

  - name: a score falls
    interval: 1m
    input_series:
      - series: agent_otel_scores_total{job="judge", instance="1", gen_ai_agent_name="support", gen_ai_evaluation_name="helpful"}
        values: 0+10x25
      - series: agent_otel_score_positive_total{job="judge", instance="1", gen_ai_agent_name="support", gen_ai_evaluation_name="helpful"}
        values: 0+10x6 60x5 70+10x12
      - series: agent_otel:threshold:min_score{gen_ai_evaluation_name="helpful"}
        values: 0.7x25
    alert_rule_test:
      - {alertname: AgentScoreLow, eval_time: 5m}
      - alertname: AgentScoreLow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: judge, gen_ai_agent_name: support, gen_ai_evaluation_name: helpful, severity: warning}
            exp_annotations:
              summary: "support: the mean of the score helpful fell to 0.5 over the last hour (threshold 0.7)."
              traces_url: http://localhost:16686/search?service=judge&lookback=custom&start=-2880000000&end=1020000000&limit=20&tags=%7B%22gen_ai.agent.name%22%3A%22support%22%2C%22gen_ai.evaluation.name%22%3A%22helpful%22%7D
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000&var-service=judge&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=11#agentscorelow
      - {alertname: AgentScoreLow, eval_time: 25m}

  - name: the process names the stuck call and the loop
    interval: 1m
    input_series:
      - series: agent_otel_run_stalled_seconds{job="app", instance="1", gen_ai_agent_name="support"}
        values: 400x12
      - series: agent_otel_stalled_call_seconds{job="app", instance="1", gen_ai_agent_name="support", gen_ai_operation_name="execute_tool", gen_ai_tool_name="search", trace_id="a1"}
        values: 400x12
      - series: agent_otel_stalled_call_seconds{job="app", instance="1", gen_ai_agent_name="support", gen_ai_operation_name="chat", gen_ai_request_model="m", trace_id="b2"}
        values: 90x12
      - series: agent_otel_run_calls_max{job="app", instance="1", gen_ai_agent_name="support"}
        values: 200x12
      - series: agent_otel_looping_run_calls{job="app", instance="1", gen_ai_agent_name="support", gen_ai_tool_name="refund", trace_id="c3"}
        values: 200x12
    alert_rule_test:
      - alertname: AgentRunStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, severity: critical}
            exp_annotations:
              summary: "support: an open run has done nothing for 6m 40s (threshold 5m 0s). It is stuck in execute_tool search."
              traces_url: http://localhost:16686/trace/a1?uiFind=agent_otel.stalled
              dashboard_url: http://localhost:3000/d/agent-otel-overview?from=-2880000&to=2520000&var-service=app&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=9#agentrunstalled
      - alertname: AgentRunLooping
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: app, gen_ai_agent_name: support, severity: critical}
            exp_annotations:
              summary: "support: an open run has made 200 calls (threshold 100). Its most repeated tool is refund."
              traces_url: http://localhost:16686/trace/c3
              dashboard_url: http://localhost:3000/d/agent-otel-tools?from=-2880000&to=2520000&var-service=app&var-agent=support
              runbook_url: http://localhost:3000/d/agent-otel-runbooks?viewPanel=10#agentrunlooping
