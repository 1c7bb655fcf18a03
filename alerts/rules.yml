# Alerts for agent-otel, and the series that its dashboards read.
# They need Prometheus 2.42 or later, and no feature flags.
# Keep each group's rules in order: each reads what the ones above it recorded.
groups:
  - name: agent-otel
    interval: 15s
    rules:
      # ---- Addresses: where the links in every alert lead. No slash at the end. ----

      - record: agent_otel:addresses
        expr: "1"
        labels:
          # Grafana cannot read this: its exemplars have a copy, in datasources/agent-otel.yml.
          jaeger: http://localhost:16686
          grafana: http://localhost:3000
          # A dashboard. Your own copy of docs/runbooks.md on the web works too.
          runbooks: http://localhost:3000/d/agent-otel-runbooks

      # ---- Thresholds: tune these. Counts and ratios are per agent, over the last 10 minutes. ----

      - record: agent_otel:threshold:tool_failure_ratio
        expr: "0.1"
      - record: agent_otel:threshold:plan_rejection_ratio
        expr: "0.3"
      - record: agent_otel:threshold:run_failure_ratio
        expr: "0.1"
      - record: agent_otel:threshold:model_error_ratio
        expr: "0.1"
      # A ratio needs this many failures, a percentile this many runs, and a mean this many scores.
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
      # With fewer runs than this in 20 hours, failed ones aside, a single failure alerts.
      - record: agent_otel:threshold:rare_runs
        expr: "10"

      # To override one, add it again with any of the labels gen_ai_agent_name, job and
      # deployment_environment_name. The last two examples turn on alerts that are otherwise off.
      # - record: agent_otel:threshold:spend_usd
      #   expr: "50"
      #   labels: {gen_ai_agent_name: researcher}
      # - record: agent_otel:threshold:seconds_between_runs
      #   expr: "26 * 3600"
      #   labels: {gen_ai_agent_name: nightly-report}
      # - record: agent_otel:threshold:min_score
      #   expr: "0.7"
      #   labels: {gen_ai_agent_name: support, gen_ai_evaluation_name: helpful}

      # ---- Counting. increase() misses whatever a series was born with, such as a new ----
      # ---- process's first failures. These rules count every event once instead. ----

      # 1. The processes in view, with the start time as a label, so that a restart begins new series.
      # A scrape can catch the Collector halfway through an export, so the start time may be missing.
      - record: agent_otel:in_view
        expr: |
          group by (job, deployment_environment_name, gen_ai_agent_name, instance) (
            {__name__=~"(agent_otel|gen_ai)_.+_(total|count)|otelcol_exporter_send_failed_spans", agent_otel_merged=""}
            or gen_ai_invoke_agent_duration_seconds_bucket{le="+Inf", agent_otel_merged=""}
          )
      # Senders of deltas have start times too, and can be too many to read an hour of.
      - record: agent_otel:start
        expr: max by (job, deployment_environment_name, gen_ai_agent_name, instance) (agent_otel_start_time_seconds) and agent_otel:in_view
      - record: agent_otel:process
        expr: |
          count_values by (job, deployment_environment_name, gen_ai_agent_name, instance) (
            "started", last_over_time(agent_otel:start[1h]) and agent_otel:in_view
          )
          or ignoring (started) agent_otel:in_view
      # For five minutes after an upgrade: the processes that release 0.1.0's rules have counted.
      - record: agent_otel:process:upgraded
        expr: group by (job, instance) ({__name__="agent_otel:total", of="start"})
      - record: agent_otel:process:young
        expr: |
          agent_otel:process{started!=""}
          and ignoring (started) last_over_time(agent_otel:start[5m]) > time() - 300
          unless last_over_time(agent_otel:process[1h] offset 5m)
          unless on (job, instance) agent_otel:process:upgraded

      # 2. Each process's totals. Two Collectors can hold the same process, so add up what each holds,
      # and take the highest.
      - record: agent_otel:total
        expr: |
          max without (collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash) (
            sum by (
              job, deployment_environment_name, gen_ai_agent_name, instance, collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash,
              of, outcome, error_type, gen_ai_operation_name, gen_ai_request_model, gen_ai_tool_name, gen_ai_data_source_id, gen_ai_evaluation_name, rejected_by, stopped_by, hook, signal
            ) (
              label_replace(label_replace(otelcol_exporter_send_failed_spans, "signal", "traces", "", ""), "of", "collector_dropped", "", "")
              or label_replace(agent_otel_telemetry_dropped_total{agent_otel_merged=""}, "of", "dropped", "", "")
              or label_replace(agent_otel_hook_errors_total{agent_otel_merged=""}, "of", "hook_errors", "", "")
              or label_replace(agent_otel_scores_total{agent_otel_merged=""}, "of", "scores", "", "")
              or label_replace(agent_otel_score_positive_total{agent_otel_merged=""}, "of", "score_positive", "", "")
              or label_replace(agent_otel_score_negative_total{agent_otel_merged=""}, "of", "score_negative", "", "")
              or label_replace(gen_ai_retrieval_duration_seconds_count{agent_otel_merged=""}, "of", "retrievals", "", "")
              or label_replace(gen_ai_client_embeddings_duration_seconds_count{agent_otel_merged=""}, "of", "embedding_calls", "", "")
              or label_replace(gen_ai_client_embeddings_duration_seconds_count{error_type!="", agent_otel_merged=""}, "of", "embedding_errors", "", "")
              or label_replace(agent_otel_plans_total{agent_otel_merged=""}, "of", "plans", "", "")
              or label_replace(agent_otel_plan_rejections_total{agent_otel_merged=""}, "of", "plan_rejections", "", "")
              or label_replace(agent_otel_run_stops_total{agent_otel_merged=""}, "of", "run_stops", "", "")
              or label_replace(agent_otel_runs_total{outcome="error", agent_otel_merged=""}, "of", "run_failures", "", "")
              or label_replace(gen_ai_invoke_agent_duration_seconds_count{error_type!="", agent_otel_merged=""}, "of", "run_errors", "", "")
              or label_replace(gen_ai_invoke_agent_tool_calls_sum{agent_otel_merged=""}, "of", "run_tool_calls", "", "")
              or label_replace(gen_ai_invoke_agent_inference_calls_sum{agent_otel_merged=""}, "of", "run_model_calls", "", "")
              or label_replace(agent_otel_runs_total{agent_otel_merged=""}, "of", "runs", "", "")
              or label_replace(agent_otel_model_retries_total{agent_otel_merged=""}, "of", "model_retries", "", "")
              or label_replace(gen_ai_client_inference_duration_seconds_count{error_type!="", agent_otel_merged=""}, "of", "model_errors", "", "")
              or label_replace(gen_ai_client_inference_duration_seconds_count{agent_otel_merged=""}, "of", "model_calls", "", "")
              or label_replace(agent_otel_unpriced_calls_total{agent_otel_merged=""}, "of", "unpriced_calls", "", "")
              or label_replace(agent_otel_cost_usd_total{agent_otel_merged=""}, "of", "usd", "", "")
              or label_replace(gen_ai_client_inference_usage_cache_read_input_tokens_total{agent_otel_merged=""}, "of", "cached_tokens", "", "")
              or label_replace(gen_ai_client_inference_usage_input_tokens_total{agent_otel_merged=""}, "of", "input_tokens", "", "")
              or label_replace(gen_ai_client_inference_usage_output_tokens_total{agent_otel_merged=""}, "of", "output_tokens", "", "")
              or label_replace(agent_otel_tool_rejections_total{agent_otel_merged=""}, "of", "tool_rejections", "", "")
              or label_replace(agent_otel_tool_failures_total{agent_otel_merged=""}, "of", "tool_failures", "", "")
              or label_replace(agent_otel_tool_failures_total{agent_otel_merged=""} or gen_ai_execute_tool_duration_seconds_count{error_type="", agent_otel_merged=""}, "of", "tool_calls", "", "")
            )
          )
          * on (job, deployment_environment_name, gen_ai_agent_name, instance) group_left (started) agent_otel:process
      - record: agent_otel:total
        labels:
          of: run_seconds
        expr: |
          max without (collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash) (
            sum by (job, deployment_environment_name, gen_ai_agent_name, instance, collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash, le) (gen_ai_invoke_agent_duration_seconds_bucket{agent_otel_merged=""})
          )
          * on (job, deployment_environment_name, gen_ai_agent_name, instance) group_left (started) agent_otel:process

      # 3. Deltas, which each Collector has added up over its processes. These totals begin again
      # one by one, as they expire, so none is added to another yet. `up` is from the same scrape.
      - record: agent_otel:merged
        expr: |
          label_replace(
            {__name__=~"agent_otel_cost_usd_total|agent_otel_hook_errors_total|agent_otel_model_retries_total|agent_otel_plan_rejections_total|agent_otel_plans_total|agent_otel_run_stops_total|agent_otel_runs_total|agent_otel_score_negative_total|agent_otel_score_positive_total|agent_otel_scores_total|agent_otel_telemetry_dropped_total|agent_otel_tool_failures_total|agent_otel_tool_rejections_total|agent_otel_unpriced_calls_total|gen_ai_client_embeddings_duration_seconds_bucket|gen_ai_client_embeddings_duration_seconds_count|gen_ai_client_inference_duration_seconds_bucket|gen_ai_client_inference_duration_seconds_count|gen_ai_client_inference_time_to_first_chunk_seconds_bucket|gen_ai_client_inference_usage_cache_read_input_tokens_total|gen_ai_client_inference_usage_input_tokens_total|gen_ai_client_inference_usage_output_tokens_total|gen_ai_execute_tool_duration_seconds_bucket|gen_ai_execute_tool_duration_seconds_count|gen_ai_invoke_agent_duration_seconds_bucket|gen_ai_invoke_agent_duration_seconds_count|gen_ai_invoke_agent_inference_calls_sum|gen_ai_invoke_agent_tool_calls_sum|gen_ai_retrieval_duration_seconds_bucket|gen_ai_retrieval_duration_seconds_count", agent_otel_merged="true"} or up,
            "of", "$1", "__name__", "(.+)"
          )
      - record: agent_otel:merged:collectors
        expr: group by (instance, collector) (agent_otel:merged{of!="up", le=~"|[+]Inf"})
      - record: agent_otel:merged:new
        expr: |
          sum without (instance, agent_otel_merged, service_name, collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash) (
            # The rise. A total that the previous scrape lacked had expired, unless that scrape failed.
            agent_otel:merged{of!="up"} - (
              agent_otel:merged{of!="up"} offset 1ms
              or last_over_time(agent_otel:merged{of!="up"}[5m] offset 1ms)
              unless on (instance) (
                min by (instance) (agent_otel:merged{of="up"} offset 1ms or 0 * agent_otel:merged{of="up"}) == 1
                unless on (instance) (agent_otel:merged:collectors offset 1ms unless agent_otel:merged:collectors)
              )
            ) >= 0
            or (
              # It is new or has begun again: all of it, unless its Collector has only now come into view.
              agent_otel:merged{of!="up"}
              and on (instance) (
                min by (instance) (max_over_time(agent_otel:merged{of="up"}[4m] offset 1ms) or 0 * agent_otel:merged{of="up"}) == 1
                unless on (instance) (agent_otel:merged:collectors offset 1ms unless agent_otel:merged:collectors)
              )
              or (
                # Drops come with outages, so those that happened out of view count too.
                agent_otel:merged{of="agent_otel_telemetry_dropped_total"} - last_over_time(agent_otel:merged{of="agent_otel_telemetry_dropped_total"}[1h] offset 1ms) >= 0
                or agent_otel:merged{of="agent_otel_telemetry_dropped_total"}
              )
            )
          )

      # 4. What each total gained since the previous evaluation, over all processes.
      - record: agent_otel:new
        expr: |
          sum without (instance, started) (
            # Seen lately: the rise. A fall is only an older copy, in another Collector.
            clamp_min(agent_otel:total{started!=""} - (
              max_over_time(agent_otel:total{started!=""}[300s] offset 1ms)
              # It may have been seen before its start time was.
              or last_over_time(agent_otel:total{started=""}[5m] offset 1ms) * on (job, deployment_environment_name, gen_ai_agent_name, instance) group_left (started) agent_otel:process
            ), 0)
            # Just born: all of it, unless its process is old and has only now come into view.
            or agent_otel:total{started!=""} and on (job, deployment_environment_name, gen_ai_agent_name, instance, started) (
              agent_otel:process:young or last_over_time(agent_otel:process[260s] offset 20s)
            )
            # Each `or` reads both of its sides, so the short ones are joined first.
            or (
              # No start time: the rise, or else all of it, after a reset or at first sight.
              agent_otel:total{started=""} - last_over_time(agent_otel:total{started=""}[5m] offset 1ms) >= 0
              or agent_otel:total{started=""} < last_over_time(agent_otel:total{started=""}[5m] offset 1ms)
              or agent_otel:total{started=""} unless last_over_time(agent_otel:total{started=""}[1h] offset 1ms)
              # Drops come with outages, so those that happened out of view count too.
              or agent_otel:total{of="dropped"} - (
                max_over_time(agent_otel:total{of="dropped"}[1h] offset 1ms)
                or 0 * agent_otel:total{of="dropped"} unless on (job, instance) agent_otel:process:upgraded
              ) >= 0
              or sum by (job, deployment_environment_name, gen_ai_agent_name, le, of, outcome, error_type, gen_ai_operation_name, gen_ai_request_model, gen_ai_tool_name, gen_ai_data_source_id, gen_ai_evaluation_name, rejected_by, stopped_by, hook, signal) (
                label_replace(agent_otel:merged:new{of="agent_otel_telemetry_dropped_total"}, "of", "dropped", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_hook_errors_total"}, "of", "hook_errors", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_scores_total"}, "of", "scores", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_score_positive_total"}, "of", "score_positive", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_score_negative_total"}, "of", "score_negative", "", "")
                or label_replace(agent_otel:merged:new{of="gen_ai_retrieval_duration_seconds_count"}, "of", "retrievals", "", "")
                or label_replace(agent_otel:merged:new{of="gen_ai_client_embeddings_duration_seconds_count"}, "of", "embedding_calls", "", "")
                or label_replace(agent_otel:merged:new{of="gen_ai_client_embeddings_duration_seconds_count", error_type!=""}, "of", "embedding_errors", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_plans_total"}, "of", "plans", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_plan_rejections_total"}, "of", "plan_rejections", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_run_stops_total"}, "of", "run_stops", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_runs_total", outcome="error"}, "of", "run_failures", "", "")
                or label_replace(agent_otel:merged:new{of="gen_ai_invoke_agent_duration_seconds_count", error_type!=""}, "of", "run_errors", "", "")
                or label_replace(agent_otel:merged:new{of="gen_ai_invoke_agent_tool_calls_sum"}, "of", "run_tool_calls", "", "")
                or label_replace(agent_otel:merged:new{of="gen_ai_invoke_agent_inference_calls_sum"}, "of", "run_model_calls", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_runs_total"}, "of", "runs", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_model_retries_total"}, "of", "model_retries", "", "")
                or label_replace(agent_otel:merged:new{of="gen_ai_client_inference_duration_seconds_count", error_type!=""}, "of", "model_errors", "", "")
                or label_replace(agent_otel:merged:new{of="gen_ai_client_inference_duration_seconds_count"}, "of", "model_calls", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_unpriced_calls_total"}, "of", "unpriced_calls", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_cost_usd_total"}, "of", "usd", "", "")
                or label_replace(agent_otel:merged:new{of="gen_ai_client_inference_usage_cache_read_input_tokens_total"}, "of", "cached_tokens", "", "")
                or label_replace(agent_otel:merged:new{of="gen_ai_client_inference_usage_input_tokens_total"}, "of", "input_tokens", "", "")
                or label_replace(agent_otel:merged:new{of="gen_ai_client_inference_usage_output_tokens_total"}, "of", "output_tokens", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_tool_rejections_total"}, "of", "tool_rejections", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_tool_failures_total"}, "of", "tool_failures", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_tool_failures_total"} or agent_otel:merged:new{of="gen_ai_execute_tool_duration_seconds_count", error_type=""}, "of", "tool_calls", "", "")
                or label_replace(agent_otel:merged:new{of="agent_otel_telemetry_dropped_total", signal="metrics"}, "of", "dropped_deltas", "", "")
                or label_replace(agent_otel:merged:new{of="gen_ai_invoke_agent_duration_seconds_bucket"}, "of", "run_seconds", "", "")
              )
            )
          )

      # 5. The window that the alerts look at. A second short, as Prometheus 2 includes both ends.
      # Release 0.1.0's series have `model`. They outlast a restart, and unless replaced would count twice.
      - record: agent_otel:recent
        expr: |
          sum by (job, deployment_environment_name, gen_ai_agent_name, of, gen_ai_tool_name, gen_ai_request_model, model, hook, signal, le) (
            sum_over_time(agent_otel:new{of!~"score.*"}[9m59s])
          )

      # Steps 2 and 4 again, keeping the labels that you named in setup(labels=...).
      - record: agent_otel:total:by_label
        expr: |
          max without (collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash) (
            sum without (outcome, error_type, gen_ai_operation_name, gen_ai_provider_name, gen_ai_request_model, gen_ai_response_model, gen_ai_token_modality, gen_ai_tool_name, service_name) (
              label_replace(agent_otel_runs_total{outcome="error", agent_otel_merged=""} or 0 * agent_otel_runs_total{agent_otel_merged=""}, "of", "run_failures", "", "")
              or label_replace(agent_otel_unpriced_calls_total{agent_otel_merged=""}, "of", "unpriced_calls", "", "")
              or label_replace(agent_otel_cost_usd_total{agent_otel_merged=""}, "of", "usd", "", "")
              or label_replace(gen_ai_client_inference_usage_input_tokens_total{agent_otel_merged=""}, "of", "input_tokens", "", "")
              or label_replace(gen_ai_client_inference_usage_output_tokens_total{agent_otel_merged=""}, "of", "output_tokens", "", "")
              or label_replace(agent_otel_runs_total{agent_otel_merged=""}, "of", "runs", "", "")
              or label_replace(agent_otel_tool_failures_total{agent_otel_merged=""}, "of", "tool_failures", "", "")
            )
          )
          * on (job, deployment_environment_name, gen_ai_agent_name, instance) group_left (started) agent_otel:process
      - record: agent_otel:new:by_label
        expr: |
          sum without (instance, started) (
            # Seen lately: the rise. A fall is only an older copy, in another Collector.
            clamp_min(agent_otel:total:by_label{started!=""} - (
              max_over_time(agent_otel:total:by_label{started!=""}[300s] offset 1ms)
              # It may have been seen before its start time was.
              or last_over_time(agent_otel:total:by_label{started=""}[5m] offset 1ms) * on (job, deployment_environment_name, gen_ai_agent_name, instance) group_left (started) agent_otel:process
            ), 0)
            # Just born: all of it, unless its process is old and has only now come into view.
            or agent_otel:total:by_label{started!=""} and on (job, deployment_environment_name, gen_ai_agent_name, instance, started) (
              agent_otel:process:young or last_over_time(agent_otel:process[260s] offset 20s)
            )
            or (
              # No start time: the rise, or else all of it, after a reset or at first sight.
              agent_otel:total:by_label{started=""} - last_over_time(agent_otel:total:by_label{started=""}[5m] offset 1ms) >= 0
              or agent_otel:total:by_label{started=""} < last_over_time(agent_otel:total:by_label{started=""}[5m] offset 1ms)
              or agent_otel:total:by_label{started=""} unless last_over_time(agent_otel:total:by_label{started=""}[1h] offset 1ms)
            )
            or sum without (outcome, error_type, gen_ai_operation_name, gen_ai_provider_name, gen_ai_request_model, gen_ai_response_model, gen_ai_token_modality, gen_ai_tool_name, service_name) (
              label_replace(agent_otel:merged:new{of="agent_otel_runs_total", outcome="error"} or 0 * agent_otel:merged:new{of="agent_otel_runs_total"}, "of", "run_failures", "", "")
              or label_replace(agent_otel:merged:new{of="agent_otel_unpriced_calls_total"}, "of", "unpriced_calls", "", "")
              or label_replace(agent_otel:merged:new{of="agent_otel_cost_usd_total"}, "of", "usd", "", "")
              or label_replace(agent_otel:merged:new{of="gen_ai_client_inference_usage_input_tokens_total"}, "of", "input_tokens", "", "")
              or label_replace(agent_otel:merged:new{of="gen_ai_client_inference_usage_output_tokens_total"}, "of", "output_tokens", "", "")
              or label_replace(agent_otel:merged:new{of="agent_otel_runs_total"}, "of", "runs", "", "")
              or label_replace(agent_otel:merged:new{of="agent_otel_tool_failures_total"}, "of", "tool_failures", "", "")
            )
          )

      # The label keeps these apart from the series that the group below records.
      - record: agent_otel:new:durations
        labels:
          agent_otel_merged: "true"
        expr: |
          label_replace(sum by (job, deployment_environment_name, gen_ai_agent_name, gen_ai_tool_name, le) (agent_otel:merged:new{of="gen_ai_execute_tool_duration_seconds_bucket"}), "of", "tool_seconds", "", "")
          or label_replace(sum by (job, deployment_environment_name, gen_ai_agent_name, gen_ai_request_model, le) (agent_otel:merged:new{of="gen_ai_client_inference_duration_seconds_bucket"}), "of", "model_seconds", "", "")
          or label_replace(sum by (job, deployment_environment_name, gen_ai_agent_name, gen_ai_request_model, le) (agent_otel:merged:new{of="gen_ai_client_inference_time_to_first_chunk_seconds_bucket"}), "of", "first_chunk_seconds", "", "")
          or label_replace(sum by (job, deployment_environment_name, gen_ai_agent_name, gen_ai_request_model, le) (agent_otel:merged:new{of="gen_ai_client_embeddings_duration_seconds_bucket"}), "of", "embedding_seconds", "", "")
          or label_replace(sum by (job, deployment_environment_name, gen_ai_agent_name, gen_ai_data_source_id, le) (agent_otel:merged:new{of="gen_ai_retrieval_duration_seconds_bucket"}), "of", "retrieval_seconds", "", "")

      # ---- The state of each agent ----

      - record: agent_otel:live
        expr: |
          label_replace(sum by (job, deployment_environment_name, gen_ai_agent_name) (max by (job, deployment_environment_name, gen_ai_agent_name, instance) (agent_otel_runs_active)), "of", "runs", "", "")
          or label_replace(max by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel_run_stalled_seconds), "of", "stalled_seconds", "", "")
          or label_replace(max by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel_run_calls_max), "of", "calls", "", "")

      # When a run last ended. It carries itself forward, for 90 days.
      - record: agent_otel:last_run
        expr: |
          time() * group by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:new{of="runs"} > 0)
          or last_over_time(agent_otel:last_run[1d] offset 1ms) > time() - 90 * 86400

      # Runs that ended without failing. It has samples only when there are some.
      - record: agent_otel:new:other_runs
        expr: sum by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:new{of="runs", outcome!="error"} > 0)

      # Counters cannot fall, so negative scores have one of their own.
      - record: agent_otel:new
        labels:
          of: score_sum
        expr: |
          sum without (of) (
            agent_otel:new{of="score_positive"}
            or -agent_otel:new{of="score_negative"}
            or 0 * agent_otel:new{of="scores"}
          )
      - record: agent_otel:scores:1h
        expr: sum_over_time(agent_otel:new{of=~"scores|score_sum"}[59m59s])

      - record: agent_otel:agents
        expr: |
          group by (job, deployment_environment_name, gen_ai_agent_name) (
            agent_otel:in_view or agent_otel:live or agent_otel:last_run or agent_otel:scores:1h
            or agent_otel:recent{le=~"|[+]Inf"}
          )

      # ---- The thresholds that apply to each agent ----

      - record: agent_otel:thresholds
        expr: |
          min by (threshold, job, deployment_environment_name, gen_ai_agent_name, gen_ai_evaluation_name) (
            label_replace({__name__=~"agent_otel:threshold:.+"}, "threshold", "$1", "__name__", ".+:(.+)")
          )
      - record: agent_otel:limit:needed
        expr: |
          label_replace(group without (of) (agent_otel:scores:1h), "threshold", "min_score", "", "")
          or label_replace(agent_otel:agents, "threshold", "tool_failure_ratio", "", "")
          or label_replace(agent_otel:agents, "threshold", "plan_rejection_ratio", "", "")
          or label_replace(agent_otel:agents, "threshold", "run_failure_ratio", "", "")
          or label_replace(agent_otel:agents, "threshold", "model_error_ratio", "", "")
          or label_replace(agent_otel:agents, "threshold", "min_events", "", "")
          or label_replace(agent_otel:agents, "threshold", "run_p95_seconds", "", "")
          or label_replace(agent_otel:agents, "threshold", "spend_usd", "", "")
          or label_replace(agent_otel:agents, "threshold", "unpriced_tokens", "", "")
          or label_replace(agent_otel:agents, "threshold", "stalled_seconds", "", "")
          or label_replace(agent_otel:agents, "threshold", "calls_per_run", "", "")
          or label_replace(agent_otel:agents, "threshold", "rare_runs", "", "")
          or label_replace(agent_otel:agents, "threshold", "seconds_between_runs", "", "")
      # The first match wins, so an agent's name outweighs a service's, and that an environment's.
      - record: agent_otel:limit
        expr: |
          agent_otel:limit:needed * on (threshold, gen_ai_evaluation_name, gen_ai_agent_name, job, deployment_environment_name)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name!="", gen_ai_agent_name!="", job!="", deployment_environment_name!=""}
          or agent_otel:limit:needed * on (threshold, gen_ai_evaluation_name, gen_ai_agent_name, job)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name!="", gen_ai_agent_name!="", job!="", deployment_environment_name=""}
          or agent_otel:limit:needed * on (threshold, gen_ai_evaluation_name, gen_ai_agent_name, deployment_environment_name)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name!="", gen_ai_agent_name!="", job="", deployment_environment_name!=""}
          or agent_otel:limit:needed * on (threshold, gen_ai_evaluation_name, gen_ai_agent_name)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name!="", gen_ai_agent_name!="", job="", deployment_environment_name=""}
          or agent_otel:limit:needed * on (threshold, gen_ai_evaluation_name, job, deployment_environment_name)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name!="", gen_ai_agent_name="", job!="", deployment_environment_name!=""}
          or agent_otel:limit:needed * on (threshold, gen_ai_evaluation_name, job)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name!="", gen_ai_agent_name="", job!="", deployment_environment_name=""}
          or agent_otel:limit:needed * on (threshold, gen_ai_evaluation_name, deployment_environment_name)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name!="", gen_ai_agent_name="", job="", deployment_environment_name!=""}
          or agent_otel:limit:needed * on (threshold, gen_ai_evaluation_name)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name!="", gen_ai_agent_name="", job="", deployment_environment_name=""}
          or agent_otel:limit:needed * on (threshold, gen_ai_agent_name, job, deployment_environment_name)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name="", gen_ai_agent_name!="", job!="", deployment_environment_name!=""}
          or agent_otel:limit:needed * on (threshold, gen_ai_agent_name, job)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name="", gen_ai_agent_name!="", job!="", deployment_environment_name=""}
          or agent_otel:limit:needed * on (threshold, gen_ai_agent_name, deployment_environment_name)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name="", gen_ai_agent_name!="", job="", deployment_environment_name!=""}
          or agent_otel:limit:needed * on (threshold, gen_ai_agent_name)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name="", gen_ai_agent_name!="", job="", deployment_environment_name=""}
          or agent_otel:limit:needed * on (threshold, job, deployment_environment_name)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name="", gen_ai_agent_name="", job!="", deployment_environment_name!=""}
          or agent_otel:limit:needed * on (threshold, job)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name="", gen_ai_agent_name="", job!="", deployment_environment_name=""}
          or agent_otel:limit:needed * on (threshold, deployment_environment_name)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name="", gen_ai_agent_name="", job="", deployment_environment_name!=""}
          or agent_otel:limit:needed * on (threshold)
            group_left () agent_otel:thresholds{gen_ai_evaluation_name="", gen_ai_agent_name="", job="", deployment_environment_name=""}

      # Agents that are expected to run and never have, and since when.
      - record: agent_otel:never_ran
        expr: |
          time() * group by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:thresholds{threshold="seconds_between_runs", gen_ai_agent_name!=""})
          unless (
            agent_otel:last_run
            or group without (job) (agent_otel:last_run)
            or group without (deployment_environment_name) (agent_otel:last_run)
            or group by (gen_ai_agent_name) (agent_otel:last_run)
          )
      - record: agent_otel:never_ran:since
        expr: |
          last_over_time(agent_otel:never_ran:since[1d] offset 1ms) and agent_otel:never_ran
          or agent_otel:never_ran

      # ---- Alerts ----

      - alert: AgentToolFailureRateHigh
        # The agent's tools taken together; failing that, one broken tool among many healthy ones.
        expr: |
          (
            (
              sum by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:recent{of="tool_failures"})
              >= on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="min_events"}
            )
            / sum by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:recent{of="tool_calls"})
            > on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="tool_failure_ratio"}
          )
          or on (job, deployment_environment_name, gen_ai_agent_name)
          (
            (
              sum by (job, deployment_environment_name, gen_ai_agent_name, gen_ai_tool_name) (agent_otel:recent{of="tool_failures"})
              >= on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="min_events"}
            )
            / sum by (job, deployment_environment_name, gen_ai_agent_name, gen_ai_tool_name) (agent_otel:recent{of="tool_calls"})
            > on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="tool_failure_ratio"}
          )
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: {{ $value | humanizePercentage }} of
            {{ or $labels.gen_ai_tool_name "tool" }} calls failed in 10 minutes
            (threshold {{ range printf "agent_otel:limit{threshold='tool_failure_ratio',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ .Value | humanizePercentage }}{{ end }}).
          description: >-
            {{- range $i, $part := printf "sort_desc(topk(3, sum by (gen_ai_tool_name,error_type) (sum_over_time(agent_otel:new{of='tool_failures',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[9m59s])) > 0))" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if $i }},{{ else }}Failures by tool:{{ end }}
            {{- with $part.Labels.gen_ai_tool_name }} {{ . }}{{ end }}{{ with $part.Labels.error_type }} {{ . }}{{ end }} ({{ humanize .Value }}){{ end }}
          traces_url: >-
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `,"error":"true","gen_ai.operation.name":"execute_tool"` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- $found := false }}{{ range printf "sort_desc(sum by (gen_ai_tool_name,error_type) (sum_over_time(agent_otel:new{of='tool_failures',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[10m])) > 0)" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if and (not $found) (or (not $labels.gen_ai_tool_name) (eq $labels.gen_ai_tool_name .Labels.gen_ai_tool_name)) }}{{ $found = true }}
            {{- with .Labels.gen_ai_tool_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.tool.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with .Labels.error_type }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"error.type":%q` $tags . }}{{ end }}{{ end }}
            {{- end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query "time() - (900)" | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-tools
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=1#agenttoolfailureratehigh'

      - alert: AgentPlanRejectionRateHigh
        expr: |
          (
            sum by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:recent{of="plan_rejections"})
            >= on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="min_events"}
          )
          / sum by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:recent{of="plans"})
          > on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="plan_rejection_ratio"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: {{ $value | humanizePercentage }} of plans were rejected in 10 minutes
            (threshold {{ range printf "agent_otel:limit{threshold='plan_rejection_ratio',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ .Value | humanizePercentage }}{{ end }}).
          description: >-
            {{- range $i, $part := printf "sort_desc(topk(3, sum by (rejected_by) (sum_over_time(agent_otel:new{of='plan_rejections',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[9m59s])) > 0))" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if $i }},{{ else }}Rejected by:{{ end }}
            {{- with $part.Labels.rejected_by }} {{ . }}{{ end }} ({{ humanize .Value }}){{ end }}
          traces_url: >-
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `,"agent_otel.outcome":"rejected","gen_ai.operation.name":"plan"` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- $found := false }}{{ range printf "sort_desc(sum by (rejected_by) (sum_over_time(agent_otel:new{of='plan_rejections',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[10m])) > 0)" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if and (not $found) (or (not $labels.gen_ai_tool_name) (eq $labels.gen_ai_tool_name .Labels.gen_ai_tool_name)) }}{{ $found = true }}
            {{- with .Labels.rejected_by }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"agent_otel.rejected_by":%q` $tags . }}{{ end }}{{ end }}
            {{- end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query "time() - (900)" | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-tools
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=2#agentplanrejectionratehigh'

      - alert: AgentRunFailureRateHigh
        expr: |
          (
            sum by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:recent{of="run_failures"})
            >= on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="min_events"}
          )
          / sum by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:recent{of="runs"})
          > on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="run_failure_ratio"}
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: {{ $value | humanizePercentage }} of runs failed in 10 minutes
            (threshold {{ range printf "agent_otel:limit{threshold='run_failure_ratio',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ .Value | humanizePercentage }}{{ end }}).
          description: >-
            {{- range $i, $part := printf "sort_desc(topk(3, sum by (error_type) (sum_over_time(agent_otel:new{of='run_errors',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[9m59s])) > 0))" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if $i }},{{ else }}Errors:{{ end }}
            {{- with $part.Labels.error_type }} {{ . }}{{ end }} ({{ humanize .Value }}){{ end }}
          traces_url: >-
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `,"error":"true"` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- $found := false }}{{ range printf "sort_desc(sum by (error_type) (sum_over_time(agent_otel:new{of='run_errors',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[10m])) > 0)" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if and (not $found) (or (not $labels.gen_ai_tool_name) (eq $labels.gen_ai_tool_name .Labels.gen_ai_tool_name)) }}{{ $found = true }}
            {{- with .Labels.error_type }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"error.type":%q` $tags . }}{{ end }}{{ end }}
            {{- end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query "time() - (3600)" | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-overview
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=3#agentrunfailureratehigh'

      - alert: AgentOnlyRunsFailed
        # The offset gives a retry, or a busy agent's next run, three minutes to end well.
        expr: |
          sum by (job, deployment_environment_name, gen_ai_agent_name) (sum_over_time(agent_otel:new{of="runs", outcome="error"}[57m] offset 3m)) > 0
          unless sum_over_time(agent_otel:new:other_runs[1h])
          # An agent that usually runs often needs two failures.
          unless (
            sum_over_time(agent_otel:new:other_runs[20h]) >= on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="rare_runs"}
            unless sum by (job, deployment_environment_name, gen_ai_agent_name) (sum_over_time(agent_otel:new{of="runs", outcome="error"}[2h] offset 3m)) >= 2
          )
          # AgentRunFailureRateHigh has told of these.
          unless max by (job, deployment_environment_name, gen_ai_agent_name) (max_over_time(agent_otel:recent{of="run_failures"}[1h])) >= on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="min_events"}
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: {{ $value | humanize }} run(s) failed in the last hour, and there were no others.
          description: >-
            {{- range $i, $part := printf "sort_desc(topk(3, sum by (error_type) (sum_over_time(agent_otel:new{of='run_errors',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])) > 0))" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if $i }},{{ else }}Errors:{{ end }}
            {{- with $part.Labels.error_type }} {{ . }}{{ end }} ({{ humanize .Value }}){{ end }}
          traces_url: >-
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `,"error":"true"` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- $found := false }}{{ range printf "sort_desc(sum by (error_type) (sum_over_time(agent_otel:new{of='run_errors',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])) > 0)" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if and (not $found) (or (not $labels.gen_ai_tool_name) (eq $labels.gen_ai_tool_name .Labels.gen_ai_tool_name)) }}{{ $found = true }}
            {{- with .Labels.error_type }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"error.type":%q` $tags . }}{{ end }}{{ end }}
            {{- end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query "time() - (86400)" | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-overview
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=4#agentonlyrunsfailed'

      - alert: AgentRunOverdue
        expr: |
          time() - agent_otel:last_run > on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="seconds_between_runs"}
          or time() - agent_otel:never_ran:since
            > on (job, deployment_environment_name, gen_ai_agent_name) min by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:thresholds{threshold="seconds_between_runs"})
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: should have run, but no run has ended for {{ $value | humanizeDuration }}.
          traces_url: >-
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query (printf "time() - (%f + 86400)" $value) | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-overview
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=5#agentrunoverdue'

      - alert: AgentModelErrorRateHigh
        expr: |
          (
            sum by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:recent{of="model_errors"})
            >= on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="min_events"}
          )
          / sum by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:recent{of="model_calls"})
          > on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="model_error_ratio"}
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: {{ $value | humanizePercentage }} of model calls failed in 10 minutes
            (threshold {{ range printf "agent_otel:limit{threshold='model_error_ratio',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ .Value | humanizePercentage }}{{ end }}).
          description: >-
            {{- range $i, $part := printf "sort_desc(topk(3, sum by (gen_ai_request_model,error_type) (sum_over_time(agent_otel:new{of='model_errors',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[9m59s])) > 0))" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if $i }},{{ else }}Failures by model:{{ end }}
            {{- with $part.Labels.gen_ai_request_model }} {{ . }}{{ end }}{{ with $part.Labels.error_type }} {{ . }}{{ end }} ({{ humanize .Value }}){{ end }}
          traces_url: >-
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `,"error":"true"` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- $found := false }}{{ range printf "sort_desc(sum by (gen_ai_request_model,error_type) (sum_over_time(agent_otel:new{of='model_errors',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[10m])) > 0)" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if and (not $found) (or (not $labels.gen_ai_tool_name) (eq $labels.gen_ai_tool_name .Labels.gen_ai_tool_name)) }}{{ $found = true }}
            {{- with .Labels.gen_ai_request_model }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.request.model":%q` $tags . }}{{ end }}{{ end }}
            {{- with .Labels.error_type }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"error.type":%q` $tags . }}{{ end }}{{ end }}
            {{- end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query "time() - (900)" | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-models
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=6#agentmodelerrorratehigh'

      - alert: AgentModelErrorRateHigh
        expr: |
          (
            sum by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:recent{of="embedding_errors"})
            >= on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="min_events"}
          )
          / sum by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:recent{of="embedding_calls"})
          > on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="model_error_ratio"}
        for: 1m
        labels:
          severity: critical
          gen_ai_operation_name: embeddings
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: {{ $value | humanizePercentage }} of requests for embeddings failed in 10 minutes
            (threshold {{ range printf "agent_otel:limit{threshold='model_error_ratio',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ .Value | humanizePercentage }}{{ end }}).
          description: >-
            {{- range $i, $part := printf "sort_desc(topk(3, sum by (gen_ai_request_model,error_type) (sum_over_time(agent_otel:new{of='embedding_errors',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[9m59s])) > 0))" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if $i }},{{ else }}Failures by model:{{ end }}
            {{- with $part.Labels.gen_ai_request_model }} {{ . }}{{ end }}{{ with $part.Labels.error_type }} {{ . }}{{ end }} ({{ humanize .Value }}){{ end }}
          traces_url: >-
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `,"error":"true"` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- $found := false }}{{ range printf "sort_desc(sum by (gen_ai_request_model,error_type) (sum_over_time(agent_otel:new{of='embedding_errors',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[10m])) > 0)" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if and (not $found) (or (not $labels.gen_ai_tool_name) (eq $labels.gen_ai_tool_name .Labels.gen_ai_tool_name)) }}{{ $found = true }}
            {{- with .Labels.gen_ai_request_model }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.request.model":%q` $tags . }}{{ end }}{{ end }}
            {{- with .Labels.error_type }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"error.type":%q` $tags . }}{{ end }}{{ end }}
            {{- end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query "time() - (900)" | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-models
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=6#agentmodelerrorratehigh'

      - alert: AgentRunsSlow
        expr: |
          histogram_quantile(0.95, sum by (job, deployment_environment_name, gen_ai_agent_name, le) (agent_otel:recent{of="run_seconds"}))
          > on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="run_p95_seconds"}
          and on (job, deployment_environment_name, gen_ai_agent_name)
            agent_otel:recent{of="run_seconds", le="+Inf"} >= on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="min_events"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: over 5% of runs in 10 minutes took longer than
            {{ range printf "agent_otel:limit{threshold='run_p95_seconds',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ .Value | humanizeDuration }}{{ end }}
            (95th percentile about {{ $value | humanizeDuration }}).
          traces_url: >-
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query (printf "time() - (2 * %f + 900)" $value) | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
            {{- "" }}&minDuration={{ range printf "agent_otel:limit{threshold='run_p95_seconds',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ .Value | printf "%.1fs" }}{{ end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-overview
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=7#agentrunsslow'

      - alert: AgentSpendHigh
        expr: |
          sum by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:recent{of="usd"})
          > on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="spend_usd"}
        labels:
          severity: critical
          unit: usd
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: spent ${{ printf "%.2f" $value }} in 10 minutes
            (threshold ${{ range printf "agent_otel:limit{threshold='spend_usd',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ .Value | printf "%.2f" }}{{ end }}).
          description: >-
            {{- range $i, $part := printf "sort_desc(topk(3, sum by (gen_ai_request_model) (sum_over_time(agent_otel:new{of='usd',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[9m59s])) > 0))" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if $i }},{{ else }}By model:{{ end }}
            {{- with $part.Labels.gen_ai_request_model }} {{ . }}{{ end }} ({{ printf "$%.2f" .Value }}){{ end }}
          traces_url: >-
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- $found := false }}{{ range printf "sort_desc(sum by (gen_ai_request_model) (sum_over_time(agent_otel:new{of='usd',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[10m])) > 0)" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if and (not $found) (or (not $labels.gen_ai_tool_name) (eq $labels.gen_ai_tool_name .Labels.gen_ai_tool_name)) }}{{ $found = true }}
            {{- with .Labels.gen_ai_request_model }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.request.model":%q` $tags . }}{{ end }}{{ end }}
            {{- end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query "time() - (900)" | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-models
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=8#agentspendhigh'

      - alert: AgentSpendHigh
        expr: |
          sum by (job, deployment_environment_name, gen_ai_agent_name) (
            agent_otel:recent{of=~"input_tokens|output_tokens"}
            and on (job, deployment_environment_name, gen_ai_agent_name, gen_ai_request_model) agent_otel:recent{of="unpriced_calls"} > 0
            unless on (job, deployment_environment_name, gen_ai_agent_name, gen_ai_request_model) agent_otel:recent{of="usd"} > 0
          )
          > on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="unpriced_tokens"}
        labels:
          severity: critical
          unit: tokens
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: used {{ $value | humanize }} tokens of unpriced models in 10 minutes
            (threshold {{ range printf "agent_otel:limit{threshold='unpriced_tokens',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ .Value | humanize }}{{ end }}).
          description: >-
            {{- range $i, $part := printf "sort_desc(topk(3, sum by (gen_ai_request_model) (sum_over_time(agent_otel:new{of='unpriced_calls',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[9m59s])) > 0))" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if $i }},{{ else }}Calls by model:{{ end }}
            {{- with $part.Labels.gen_ai_request_model }} {{ . }}{{ end }} ({{ humanize .Value }}){{ end }}
          traces_url: >-
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- $found := false }}{{ range printf "sort_desc(sum by (gen_ai_request_model) (sum_over_time(agent_otel:new{of='unpriced_calls',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[10m])) > 0)" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if and (not $found) (or (not $labels.gen_ai_tool_name) (eq $labels.gen_ai_tool_name .Labels.gen_ai_tool_name)) }}{{ $found = true }}
            {{- with .Labels.gen_ai_request_model }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.request.model":%q` $tags . }}{{ end }}{{ end }}
            {{- end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query "time() - (900)" | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-models
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=8#agentspendhigh'

      # These two name the call and its trace in annotations. As labels, they would make a new alert
      # each time that another run became the worst.
      - alert: AgentRunStalled
        expr: |
          max by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:live{of="stalled_seconds"})
          > on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="stalled_seconds"}
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: an open run has done nothing for {{ $value | humanizeDuration }}
            (threshold {{ range printf "agent_otel:limit{threshold='stalled_seconds',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ .Value | humanizeDuration }}{{ end }}).
            {{- range printf "topk(1, agent_otel_stalled_call_seconds{job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q} > 0)" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            It is stuck in {{ or .Labels.gen_ai_operation_name "an action" }}
            {{- with or .Labels.gen_ai_tool_name .Labels.gen_ai_request_model }} {{ . }}{{ end }}.{{ end }}
          traces_url: >-
            {{- $id := "" }}{{ range printf "topk(1, agent_otel_stalled_call_seconds{job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q} > 0)" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- $id = .Labels.trace_id }}{{ end }}
            {{- if $id }}{{ (query "agent_otel:addresses" | first).Labels.jaeger }}/trace/{{ urlquery $id }}
            {{- "" }}?uiFind=agent_otel.stalled{{ else }}
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query (printf "time() - (%f + 900)" $value) | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
            {{- "" }}&operation=agent_otel.stalled{{ end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-overview
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=9#agentrunstalled'

      - alert: AgentRunLooping
        expr: |
          max by (job, deployment_environment_name, gen_ai_agent_name) (agent_otel:live{of="calls"})
          > on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="calls_per_run"}
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: an open run has made {{ $value | humanize }} calls
            (threshold {{ range printf "agent_otel:limit{threshold='calls_per_run',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ .Value | humanize }}{{ end }}).
            {{- range printf "topk(1, agent_otel_looping_run_calls{job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q} > 0)" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- with .Labels.gen_ai_tool_name }} Its most repeated tool is {{ . }}.{{ end }}{{ end }}
          traces_url: >-
            {{- $id := "" }}{{ range printf "topk(1, agent_otel_looping_run_calls{job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q} > 0)" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- $id = .Labels.trace_id }}{{ end }}
            {{- if $id }}{{ (query "agent_otel:addresses" | first).Labels.jaeger }}/trace/{{ urlquery $id }}
            {{- else }}
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query "time() - (900)" | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
            {{- end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-tools
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=10#agentrunlooping'

      - alert: AgentScoreLow
        expr: |
          (
            agent_otel:scores:1h{of="score_sum"}
            / ignoring (of) (agent_otel:scores:1h{of="scores"} >= on (job, deployment_environment_name, gen_ai_agent_name) group_left () agent_otel:limit{threshold="min_events"})
          )
          < ignoring (threshold) agent_otel:limit{threshold="min_score"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: the mean of the score {{ $labels.gen_ai_evaluation_name }} fell to
            {{ printf "%.3g" $value }} over the last hour
            {{- range printf "agent_otel:limit{threshold='min_score',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}
            {{- if eq .Labels.gen_ai_evaluation_name $labels.gen_ai_evaluation_name }}
            (threshold {{ printf "%.3g" .Value }}){{ end }}{{ end }}.
          traces_url: >-
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.gen_ai_evaluation_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.evaluation.name":%q` $tags . }}{{ end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query "time() - (3600)" | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-overview
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=11#agentscorelow'

      - alert: AgentHookErrors
        expr: sum by (job, deployment_environment_name, gen_ai_agent_name, hook) (agent_otel:recent{of="hook_errors"}) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: hook {{ $labels.hook }} crashed
            {{ $value | humanize }} time(s) in 10 minutes.
          traces_url: >-
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- if $labels.gen_ai_agent_name }}{{ with $labels.hook }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"agent_otel.hook":%q` $tags . }}{{ end }}{{ end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query "time() - (900)" | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-overview
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=12#agenthookerrors'

      - alert: AgentTelemetryDropped
        # A lost export of cumulative metrics loses nothing, since the next one carries the totals.
        expr: |
          sum by (job, deployment_environment_name, gen_ai_agent_name, signal) (
            agent_otel:recent{of=~"dropped|collector_dropped", signal!="metrics"}
            or agent_otel:recent{of="dropped_deltas"}
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.gen_ai_agent_name $labels.job }}: lost {{ $value | humanize }}
            {{ if eq $labels.signal "logs" }}log records
            {{- else if eq $labels.signal "metrics" }}exports of metrics
            {{- else }}spans{{ end }} in 10 minutes.
          traces_url: >-
            {{- if eq $labels.job "otel-collector" }}{{ (query "agent_otel:addresses" | first).Labels.jaeger }}/search
            {{- else }}
            {{- $service := reReplaceAll "^[^/]*/" "" $labels.job }}
            {{- range printf "last_over_time(agent_otel_start_time_seconds{service_name!='',job=%q,deployment_environment_name=%q,gen_ai_agent_name=%q}[1h])" $labels.job $labels.deployment_environment_name $labels.gen_ai_agent_name | query }}{{ $service = .Labels.service_name }}{{ end }}
            {{- $tags := `` }}
            {{- with $labels.gen_ai_agent_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"gen_ai.agent.name":%q` $tags . }}{{ end }}{{ end }}
            {{- with $labels.deployment_environment_name }}{{ if ne . "_OTHER" }}{{ $tags = printf `%s,"deployment.environment.name":%q` $tags . }}{{ end }}{{ end }}
            {{- (query "agent_otel:addresses" | first).Labels.jaeger }}/search?service={{ urlquery $service }}
            {{- "" }}&lookback=custom
            {{- "" }}&start={{ query "time() - (900)" | first | value | printf "%.0f" }}000000&end={{ query "time() + 300" | first | value | printf "%.0f" }}000000&limit=20
            {{- with $tags }}&tags={{ printf "{%s}" (slice . 1) | urlquery }}{{ end }}
            {{- end }}
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-overview
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=13#agenttelemetrydropped'

      - alert: AgentTracesNotStored
        # The Collector retries for ever, so an outage shows as a queue that nothing leaves.
        expr: |
          count by (job, deployment_environment_name) (
            group by (job, instance, deployment_environment_name, exporter) (
              otelcol_exporter_queue_size{job="otel-collector", data_type="traces"} > 0
              or otelcol_exporter_send_failed_spans{job="otel-collector"}
                > (otelcol_exporter_send_failed_spans offset 4m or 0 * otelcol_exporter_send_failed_spans)
            )
            unless on (job, instance, exporter) otelcol_exporter_sent_spans
              > (otelcol_exporter_sent_spans offset 30s or 0 * otelcol_exporter_sent_spans)
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Jaeger has taken no spans from {{ $value }} Collector(s) for 5 minutes: recent traces
            cannot be opened.
          traces_url: '{{ (query "agent_otel:addresses" | first).Labels.jaeger }}/search'
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-overview
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=14#agenttracesnotstored'

      - alert: AgentCollectorDown
        # A pod that is gone is no longer a target, so it has no `up` at all.
        expr: |
          count by (job, deployment_environment_name) (up{job="otel-collector"} == 0)
          or group by (job, deployment_environment_name) (last_over_time(up{job="otel-collector"}[1d]))
            unless on (job) up{job="otel-collector"}
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $value }} Collector(s) down for 5 minutes: no other agent alert can fire for what is
            sent there.
          traces_url: '{{ (query "agent_otel:addresses" | first).Labels.jaeger }}/search'
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-overview
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=15#agentcollectordown'

      - alert: AgentTelemetryDropped
        expr: count by (job, deployment_environment_name) (up{job="otel-collector"} == 0)
        for: 5m
        labels:
          severity: critical
          signal: all
        annotations:
          summary: >-
            {{ $value }} Collector(s) unreachable for 5 minutes: no other agent alert can fire for
            what is sent there.
          traces_url: '{{ (query "agent_otel:addresses" | first).Labels.jaeger }}/search'
          dashboard_url: >-
            {{- (query "agent_otel:addresses" | first).Labels.grafana }}/d/agent-otel-overview
            {{- "" }}?from={{ query "time() - 3600" | first | value | printf "%.0f" }}000&to={{ query "time() + 1800" | first | value | printf "%.0f" }}000
            {{- if ne $labels.job "otel-collector" }}
            {{- with $labels.job }}&var-service={{ urlquery . }}{{ end }}
            {{- with $labels.deployment_environment_name }}&var-environment={{ urlquery . }}{{ end }}
            {{- with $labels.gen_ai_agent_name }}&var-agent={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: '{{ (query "agent_otel:addresses" | first).Labels.runbooks }}?viewPanel=13#agenttelemetrydropped'

  # Buckets for the dashboards' percentiles. They are most of a process's series, so they are
  # counted less often, in a group that cannot hold up the alerts.
  - name: agent-otel-durations
    interval: 2m
    rules:
      - record: agent_otel:total:durations
        labels:
          of: tool_seconds
        expr: |
          max without (collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash) (
            sum by (job, deployment_environment_name, gen_ai_agent_name, instance, collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash, gen_ai_tool_name, le) (gen_ai_execute_tool_duration_seconds_bucket{agent_otel_merged=""})
          )
          * on (job, deployment_environment_name, gen_ai_agent_name, instance) group_left (started) agent_otel:process
      - record: agent_otel:total:durations
        labels:
          of: model_seconds
        expr: |
          max without (collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash) (
            sum by (job, deployment_environment_name, gen_ai_agent_name, instance, collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash, gen_ai_request_model, le) (gen_ai_client_inference_duration_seconds_bucket{agent_otel_merged=""})
          )
          * on (job, deployment_environment_name, gen_ai_agent_name, instance) group_left (started) agent_otel:process
      - record: agent_otel:total:durations
        labels:
          of: first_chunk_seconds
        expr: |
          max without (collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash) (
            sum by (job, deployment_environment_name, gen_ai_agent_name, instance, collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash, gen_ai_request_model, le) (gen_ai_client_inference_time_to_first_chunk_seconds_bucket{agent_otel_merged=""})
          )
          * on (job, deployment_environment_name, gen_ai_agent_name, instance) group_left (started) agent_otel:process
      - record: agent_otel:total:durations
        labels:
          of: embedding_seconds
        expr: |
          max without (collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash) (
            sum by (job, deployment_environment_name, gen_ai_agent_name, instance, collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash, gen_ai_request_model, le) (gen_ai_client_embeddings_duration_seconds_bucket{agent_otel_merged=""})
          )
          * on (job, deployment_environment_name, gen_ai_agent_name, instance) group_left (started) agent_otel:process
      - record: agent_otel:total:durations
        labels:
          of: retrieval_seconds
        expr: |
          max without (collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash) (
            sum by (job, deployment_environment_name, gen_ai_agent_name, instance, collector, pod, pod_name, kubernetes_pod_name, pod_template_hash, controller_revision_hash, gen_ai_data_source_id, le) (gen_ai_retrieval_duration_seconds_bucket{agent_otel_merged=""})
          )
          * on (job, deployment_environment_name, gen_ai_agent_name, instance) group_left (started) agent_otel:process
      - record: agent_otel:new:durations
        expr: |
          sum without (instance, started) (
            # Seen lately: the rise. A fall is only an older copy, in another Collector.
            clamp_min(agent_otel:total:durations{started!=""} - (
              max_over_time(agent_otel:total:durations{started!=""}[420s] offset 1ms)
              # It may have been seen before its start time was.
              or last_over_time(agent_otel:total:durations{started=""}[5m] offset 1ms) * on (job, deployment_environment_name, gen_ai_agent_name, instance) group_left (started) agent_otel:process
            ), 0)
            # Just born: all of it, unless its process is old and has only now come into view.
            or agent_otel:total:durations{started!=""} and on (job, deployment_environment_name, gen_ai_agent_name, instance, started) (
              agent_otel:process:young or last_over_time(agent_otel:process[140s] offset 140s)
            )
            or (
              # No start time: the rise, or else all of it, after a reset or at first sight.
              agent_otel:total:durations{started=""} - last_over_time(agent_otel:total:durations{started=""}[5m] offset 1ms) >= 0
              or agent_otel:total:durations{started=""} < last_over_time(agent_otel:total:durations{started=""}[5m] offset 1ms)
              or agent_otel:total:durations{started=""} unless last_over_time(agent_otel:total:durations{started=""}[1h] offset 1ms)
            )
          )
