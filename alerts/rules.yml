# Alerts for agent-otel. They need Prometheus 2.42 or later, and no feature flags.
# Keep the rules in one group: each reads what the ones above it recorded.
groups:
  - name: agent-otel
    interval: 15s
    rules:
      # ---- Thresholds: tune these. Counts and ratios are per agent, over the last 10 minutes. ----

      - record: agent_otel:threshold:tool_failure_ratio
        expr: "0.1"
      - record: agent_otel:threshold:plan_rejection_ratio
        expr: "0.3"
      - record: agent_otel:threshold:run_failure_ratio
        expr: "0.1"
      - record: agent_otel:threshold:model_error_ratio
        expr: "0.1"
      # A ratio needs this many failures, and a percentile this many runs, before it counts.
      - record: agent_otel:threshold:min_events
        expr: "5"
      # Exact only at a bucket bound: 0.1 doubling up to 409.6, then 900, 1800, 3600 and 7200.
      - record: agent_otel:threshold:run_p95_seconds
        expr: "204.8"
      - record: agent_otel:threshold:spend_usd
        expr: "10"
      - record: agent_otel:threshold:unpriced_tokens
        expr: "3000000"
      # These two apply to each run while it is open.
      - record: agent_otel:threshold:stalled_seconds
        expr: "300"
      - record: agent_otel:threshold:calls_per_run
        expr: "100"

      # ---- Counting. increase() misses whatever a series was born with, such as a new ----
      # ---- process's first failures. These four rules count every event once instead. ----

      # 1. Each process's totals, and its start time. One query, so that all come from one scrape.
      - record: agent_otel:total
        expr: |
          sum by (job, instance, gen_ai_agent_name, of, gen_ai_tool_name, model, hook, signal, le) (
               # A call can fail before its tool runs, and then it has no duration.
               label_replace(
                 gen_ai_execute_tool_duration_seconds_count{error_type=""} or agent_otel_tool_failures_total,
                 "of", "tool_calls", "", "")
            or label_replace(agent_otel_tool_failures_total, "of", "tool_failures", "", "")
            or label_replace(agent_otel_plans_total, "of", "plans", "", "")
            or label_replace(agent_otel_plan_rejections_total, "of", "plan_rejections", "", "")
            or label_replace(agent_otel_runs_total, "of", "runs", "", "")
            or label_replace(agent_otel_runs_total{outcome="error"}, "of", "run_failures", "", "")
            or label_replace(gen_ai_invoke_agent_duration_seconds_bucket, "of", "run_seconds", "", "")
            or label_replace(gen_ai_client_inference_duration_seconds_count, "of", "model_calls", "", "")
            or label_replace(gen_ai_client_inference_duration_seconds_count{error_type!=""}, "of", "model_errors", "", "")
            or label_replace(agent_otel_hook_errors_total, "of", "hook_errors", "", "")
            or label_replace(agent_otel_telemetry_dropped_total, "of", "dropped", "", "")
            or label_replace(
                 label_replace(otelcol_exporter_send_failed_spans, "signal", "traces", "", ""),
                 "of", "collector_dropped", "", "")
            or label_replace(
                    label_replace(agent_otel_cost_usd_total, "of", "usd", "", "")
                 or label_replace(agent_otel_unpriced_calls_total, "of", "unpriced_calls", "", "")
                 or label_replace(gen_ai_client_inference_usage_input_tokens_total, "of", "input_tokens", "", "")
                 or label_replace(gen_ai_client_inference_usage_output_tokens_total, "of", "output_tokens", "", ""),
                 "model", "$1", "gen_ai_request_model", "(.*)")
            or label_replace(
                 min by (job, instance, gen_ai_agent_name) (agent_otel_start_time_seconds),
                 "of", "start", "", "")
          )

      # 2. The same with the start time as a label, so that a restart begins new series.
      # A scrape can catch the Collector halfway through an export, so the start time may be missing.
      - record: agent_otel:total:by_start
        expr: |
          agent_otel:total
          * on (job, instance, gen_ai_agent_name) group_left (started)
            count_values by (job, instance, gen_ai_agent_name) (
              "started", last_over_time(agent_otel:total{of="start"}[1h])
            )
          or ignoring (started) agent_otel:total

      # 3. What each total gained since the previous evaluation.
      - record: agent_otel:new
        expr: |
          sum without (instance, started) (
            # Seen lately: the difference.
            agent_otel:total:by_start{of!="start"} - last_over_time(agent_otel:total:by_start[5m] offset 1ms) >= 0
            # Lower than it was: reset by a process that reports no start time, so all of it is new.
            or agent_otel:total:by_start < last_over_time(agent_otel:total:by_start[5m] offset 1ms)
            # Seen lately, but before its start time was: the difference again.
            or agent_otel:total:by_start{started!=""} - ignoring (started) group_left ()
              last_over_time(agent_otel:total:by_start{started=""}[5m] offset 1ms) >= 0
            # Just born: all of it is new, unless it is an old process that has only now come into view.
            or (
              agent_otel:total:by_start{of!="start"}
              unless last_over_time(agent_otel:total:by_start[1h] offset 1ms)
              unless on (job, instance, gen_ai_agent_name) (
                agent_otel:total:by_start{of="start"} < time() - 300
                unless last_over_time(agent_otel:total:by_start{of="start"}[5m] offset 1ms)
              )
            )
            # Drops come with outages, so those that happened out of view count too.
            or agent_otel:total:by_start{of="dropped"} - (
              last_over_time(agent_otel:total:by_start{of="dropped"}[1h] offset 1ms)
              or 0 * agent_otel:total:by_start{of="dropped"}
            ) >= 0
          )

      # 4. The window that the alerts look at. A second short, as Prometheus 2 includes both ends.
      - record: agent_otel:recent
        expr: sum_over_time(agent_otel:new[9m59s])

      # ---- Alerts ----

      - alert: AgentToolFailureRateHigh
        # The agent's tools taken together; failing that, one broken tool among many healthy ones.
        expr: |
          (
            (sum by (job, gen_ai_agent_name) (agent_otel:recent{of="tool_failures"}) >= scalar(agent_otel:threshold:min_events))
            / sum by (job, gen_ai_agent_name) (agent_otel:recent{of="tool_calls"})
            > scalar(agent_otel:threshold:tool_failure_ratio)
          )
          or on (job, gen_ai_agent_name)
          (
            (sum by (job, gen_ai_agent_name, gen_ai_tool_name) (agent_otel:recent{of="tool_failures"}) >= scalar(agent_otel:threshold:min_events))
            / sum by (job, gen_ai_agent_name, gen_ai_tool_name) (agent_otel:recent{of="tool_calls"})
            > scalar(agent_otel:threshold:tool_failure_ratio)
          )
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.gen_ai_agent_name }}: {{ $value | humanizePercentage }} of
            {{ or $labels.gen_ai_tool_name "tool" }} calls failed in 10 minutes
            (threshold {{ range query "agent_otel:threshold:tool_failure_ratio" }}{{ .Value | humanizePercentage }}{{ end }}).
          description: >-
            Failures by tool:{{ range printf "topk(3, agent_otel:recent{of='tool_failures',job=%q,gen_ai_agent_name=%q} > 0)" $labels.job $labels.gen_ai_agent_name | query }}
            {{ .Labels.gen_ai_tool_name }} ({{ .Value | humanize }}){{ end }}
          runbook_url: docs/runbooks.md#agenttoolfailureratehigh

      - alert: AgentPlanRejectionRateHigh
        expr: |
          (sum by (job, gen_ai_agent_name) (agent_otel:recent{of="plan_rejections"}) >= scalar(agent_otel:threshold:min_events))
          / sum by (job, gen_ai_agent_name) (agent_otel:recent{of="plans"})
          > scalar(agent_otel:threshold:plan_rejection_ratio)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.gen_ai_agent_name }}: {{ $value | humanizePercentage }} of plans were rejected in 10 minutes
            (threshold {{ range query "agent_otel:threshold:plan_rejection_ratio" }}{{ .Value | humanizePercentage }}{{ end }}).
          runbook_url: docs/runbooks.md#agentplanrejectionratehigh

      - alert: AgentRunFailureRateHigh
        expr: |
          (sum by (job, gen_ai_agent_name) (agent_otel:recent{of="run_failures"}) >= scalar(agent_otel:threshold:min_events))
          / sum by (job, gen_ai_agent_name) (agent_otel:recent{of="runs"})
          > scalar(agent_otel:threshold:run_failure_ratio)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.gen_ai_agent_name }}: {{ $value | humanizePercentage }} of runs failed in 10 minutes
            (threshold {{ range query "agent_otel:threshold:run_failure_ratio" }}{{ .Value | humanizePercentage }}{{ end }}).
          runbook_url: docs/runbooks.md#agentrunfailureratehigh

      - alert: AgentModelErrorRateHigh
        expr: |
          (sum by (job, gen_ai_agent_name) (agent_otel:recent{of="model_errors"}) >= scalar(agent_otel:threshold:min_events))
          / sum by (job, gen_ai_agent_name) (agent_otel:recent{of="model_calls"})
          > scalar(agent_otel:threshold:model_error_ratio)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.gen_ai_agent_name }}: {{ $value | humanizePercentage }} of model calls failed in 10 minutes
            (threshold {{ range query "agent_otel:threshold:model_error_ratio" }}{{ .Value | humanizePercentage }}{{ end }}).
          runbook_url: docs/runbooks.md#agentmodelerrorratehigh

      - alert: AgentRunsSlow
        expr: |
          histogram_quantile(0.95, sum by (job, gen_ai_agent_name, le) (agent_otel:recent{of="run_seconds"}))
          > scalar(agent_otel:threshold:run_p95_seconds)
          and on (job, gen_ai_agent_name)
            agent_otel:recent{of="run_seconds", le="+Inf"} >= scalar(agent_otel:threshold:min_events)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.gen_ai_agent_name }}: over 5% of runs in 10 minutes took longer than
            {{ range query "agent_otel:threshold:run_p95_seconds" }}{{ .Value | humanizeDuration }}{{ end }}
            (95th percentile about {{ $value | humanizeDuration }}).
          runbook_url: docs/runbooks.md#agentrunsslow

      - alert: AgentSpendHigh
        expr: |
          sum by (job, gen_ai_agent_name) (agent_otel:recent{of="usd"})
          > scalar(agent_otel:threshold:spend_usd)
        labels:
          severity: critical
          unit: usd
        annotations:
          summary: >-
            {{ $labels.gen_ai_agent_name }}: spent ${{ printf "%.2f" $value }} in 10 minutes
            (threshold ${{ range query "agent_otel:threshold:spend_usd" }}{{ printf "%.2f" .Value }}{{ end }}).
          runbook_url: docs/runbooks.md#agentspendhigh

      - alert: AgentSpendHigh
        expr: |
          sum by (job, gen_ai_agent_name) (
            agent_otel:recent{of=~"input_tokens|output_tokens"}
            and on (job, gen_ai_agent_name, model) agent_otel:recent{of="unpriced_calls"} > 0
            unless on (job, gen_ai_agent_name, model) agent_otel:recent{of="usd"} > 0
          )
          > scalar(agent_otel:threshold:unpriced_tokens)
        labels:
          severity: critical
          unit: tokens
        annotations:
          summary: >-
            {{ $labels.gen_ai_agent_name }}: used {{ $value | humanize }} tokens of unpriced models in 10 minutes
            (threshold {{ range query "agent_otel:threshold:unpriced_tokens" }}{{ .Value | humanize }}{{ end }}).
          runbook_url: docs/runbooks.md#agentspendhigh

      - alert: AgentRunStalled
        expr: |
          max by (job, gen_ai_agent_name) (agent_otel_run_stalled_seconds)
          > scalar(agent_otel:threshold:stalled_seconds)
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.gen_ai_agent_name }}: an open run has done nothing for {{ $value | humanizeDuration }}
            (threshold {{ range query "agent_otel:threshold:stalled_seconds" }}{{ .Value | humanizeDuration }}{{ end }}).
          runbook_url: docs/runbooks.md#agentrunstalled

      - alert: AgentRunLooping
        expr: |
          max by (job, gen_ai_agent_name) (agent_otel_run_calls_max)
          > scalar(agent_otel:threshold:calls_per_run)
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.gen_ai_agent_name }}: an open run has made {{ $value | humanize }} calls
            (threshold {{ range query "agent_otel:threshold:calls_per_run" }}{{ .Value | humanize }}{{ end }}).
          runbook_url: docs/runbooks.md#agentrunlooping

      - alert: AgentHookErrors
        expr: sum by (job, gen_ai_agent_name, hook) (agent_otel:recent{of="hook_errors"}) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: hook {{ $labels.hook }} crashed
            {{ $value | humanize }} time(s) in 10 minutes.
          runbook_url: docs/runbooks.md#agenthookerrors

      - alert: AgentTelemetryDropped
        # A lost metric export loses nothing, since the next one carries the totals.
        expr: |
          sum by (job, gen_ai_agent_name, signal) (
            agent_otel:recent{of=~"dropped|collector_dropped", signal!="metrics"}
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: lost {{ $value | humanize }}
            {{ if eq $labels.signal "logs" }}log records{{ else }}spans{{ end }} in 10 minutes.
          runbook_url: docs/runbooks.md#agenttelemetrydropped

      - alert: AgentTelemetryDropped
        expr: count by (job) (up{job="otel-collector"} == 0)
        for: 5m
        labels:
          severity: critical
          signal: all
        annotations:
          summary: >-
            {{ $value }} Collector(s) unreachable for 5 minutes: no other agent alert can fire for
            what is sent there.
          runbook_url: docs/runbooks.md#agenttelemetrydropped
