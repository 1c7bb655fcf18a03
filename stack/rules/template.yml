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
          group by (@PROCESS) (
            {__name__=~"(agent_otel|gen_ai)_.+_(total|count)|otelcol_exporter_send_failed_spans", @UNMERGED}
            or gen_ai_invoke_agent_duration_seconds_bucket{le="+Inf", @UNMERGED}
          )
      # Senders of deltas have start times too, and can be too many to read an hour of.
      - record: agent_otel:start
        expr: max by (@PROCESS) (agent_otel_start_time_seconds) and agent_otel:in_view
      - record: agent_otel:process
        expr: |
          count_values by (@PROCESS) (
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
          max without (@COLLECTOR) (
            sum by (
              @PROCESS, @COLLECTOR,
              @DETAILS
            ) (
              @of(collector_dropped; label_replace(otelcol_exporter_send_failed_spans, "signal", "traces", "", ""))
              or @per_process(counts)
            )
          )
          @WITH_START
      @buckets(agent_otel:total; run_seconds; gen_ai_invoke_agent_duration_seconds_bucket; le)

      # 3. Deltas, which each Collector has added up over its processes. These totals begin again
      # one by one, as they expire, so none is added to another yet. `up` is from the same scrape.
      - record: agent_otel:merged
        expr: |
          label_replace(
            @merged_totals() or up,
            "of", "$1", "__name__", "(.+)"
          )
      - record: agent_otel:merged:collectors
        expr: group by (instance, collector) (agent_otel:merged{of!="up", le=~"|[+]Inf"})
      - record: agent_otel:merged:new
        expr: |
          sum without (instance, agent_otel_merged, service_name, @COLLECTOR) (
            # The rise. A total that the previous scrape lacked had expired, unless that scrape failed.
            @MERGED - (
              @MERGED offset 1ms
              or last_over_time(@MERGED[5m] offset 1ms)
              unless on (instance) @was_up(agent_otel:merged{of="up"} offset 1ms)
            ) >= 0
            or (
              # It is new or has begun again: all of it, unless its Collector has only now come into view.
              @MERGED
              and on (instance) @was_up(max_over_time(agent_otel:merged{of="up"}[4m] offset 1ms))
              or (
                # Drops come with outages, so those that happened out of view count too.
                @MERGED_DROPS - last_over_time(@MERGED_DROPS[1h] offset 1ms) >= 0
                or @MERGED_DROPS
              )
            )
          )

      # 4. What each total gained since the previous evaluation, over all processes.
      - record: agent_otel:new
        expr: |
          sum without (instance, started) (
            @gains(agent_otel:total; 20)
            # Each `or` reads both of its sides, so the short ones are joined first.
            or (
              @gains_without_start(agent_otel:total)
              # Drops come with outages, so those that happened out of view count too.
              or agent_otel:total{of="dropped"} - (
                max_over_time(agent_otel:total{of="dropped"}[1h] offset 1ms)
                or 0 * agent_otel:total{of="dropped"} unless on (job, instance) agent_otel:process:upgraded
              ) >= 0
              or sum by (@AGENT, le, @DETAILS) (
                @merged(counts)
                or @merged(deltas_only)
              )
            )
          )

      # 5. The window that the alerts look at. A second short, as Prometheus 2 includes both ends.
      # Release 0.1.0's series have `model`. They outlast a restart, and unless replaced would count twice.
      - record: agent_otel:recent
        expr: |
          sum by (@AGENT, of, gen_ai_tool_name, gen_ai_request_model, model, hook, signal, le) (
            sum_over_time(agent_otel:new{of!~"score.*"}[9m59s])
          )

      # Steps 2 and 4 again, keeping the labels that you named in setup(labels=...).
      - record: agent_otel:total:by_label
        expr: |
          max without (@COLLECTOR) (
            sum without (@OUR_LABELS) (
              @per_process(by_label)
            )
          )
          @WITH_START
      - record: agent_otel:new:by_label
        expr: |
          sum without (instance, started) (
            @gains(agent_otel:total:by_label; 20)
            or (
              @gains_without_start(agent_otel:total:by_label)
            )
            or sum without (@OUR_LABELS) (
              @merged(by_label)
            )
          )

      # The label keeps these apart from the series that the group below records.
      - record: agent_otel:new:durations
        labels:
          agent_otel_merged: "true"
        expr: |
          @merged_durations()

      # ---- The state of each agent ----

      - record: agent_otel:live
        expr: |
          @of(runs; sum by (@AGENT) (max by (@PROCESS) (agent_otel_runs_active)))
          or @of(stalled_seconds; max by (@AGENT) (agent_otel_run_stalled_seconds))
          or @of(calls; max by (@AGENT) (agent_otel_run_calls_max))

      # When a run last ended. It carries itself forward, for 90 days.
      - record: agent_otel:last_run
        expr: |
          time() * group by (@AGENT) (agent_otel:new{of="runs"} > 0)
          or last_over_time(agent_otel:last_run[1d] offset 1ms) > time() - 90 * 86400

      # Runs that ended without failing. It has samples only when there are some.
      - record: agent_otel:new:other_runs
        expr: sum by (@AGENT) (agent_otel:new{of="runs", outcome!="error"} > 0)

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
          group by (@AGENT) (
            agent_otel:in_view or agent_otel:live or agent_otel:last_run or agent_otel:scores:1h
            or agent_otel:recent{le=~"|[+]Inf"}
          )

      # ---- The thresholds that apply to each agent ----

      - record: agent_otel:thresholds
        expr: |
          min by (threshold, @AGENT, gen_ai_evaluation_name) (
            label_replace({__name__=~"agent_otel:threshold:.+"}, "threshold", "$1", "__name__", ".+:(.+)")
          )
      - record: agent_otel:limit:needed
        expr: |
          label_replace(group without (of) (agent_otel:scores:1h), "threshold", "min_score", "", "")
          @each_threshold(seconds_between_runs)
      # The first match wins, so an agent's name outweighs a service's, and that an environment's.
      - record: agent_otel:limit
        expr: |
          @closest_threshold()

      # Agents that are expected to run and never have, and since when.
      - record: agent_otel:never_ran
        expr: |
          time() * group by (@AGENT) (agent_otel:thresholds{threshold="seconds_between_runs", gen_ai_agent_name!=""})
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
            @ratio(tool_failures; tool_calls; tool_failure_ratio)
          )
          or on (@AGENT)
          (
            @ratio(tool_failures; tool_calls; tool_failure_ratio; gen_ai_tool_name)
          )
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            @WHO: {{ $value | humanizePercentage }} of
            {{ or $labels.gen_ai_tool_name "tool" }} calls failed in 10 minutes
            (threshold @shown_limit(tool_failure_ratio; humanizePercentage)).
          @breakdown(Failures by tool; tool_failures; gen_ai_tool_name error_type)
          @search(900; error=true gen_ai.operation.name=execute_tool; tool_failures; gen_ai.tool.name error.type)
          @pages(tools; AgentToolFailureRateHigh)

      - alert: AgentPlanRejectionRateHigh
        expr: |
          @ratio(plan_rejections; plans; plan_rejection_ratio)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            @WHO: {{ $value | humanizePercentage }} of plans were rejected in 10 minutes
            (threshold @shown_limit(plan_rejection_ratio; humanizePercentage)).
          @breakdown(Rejected by; plan_rejections; rejected_by)
          @search(900; agent_otel.outcome=rejected gen_ai.operation.name=plan; plan_rejections; agent_otel.rejected_by)
          @pages(tools; AgentPlanRejectionRateHigh)

      - alert: AgentRunFailureRateHigh
        expr: |
          @ratio(run_failures; runs; run_failure_ratio)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            @WHO: {{ $value | humanizePercentage }} of runs failed in 10 minutes
            (threshold @shown_limit(run_failure_ratio; humanizePercentage)).
          @breakdown(Errors; run_errors; error_type)
          @search(3600; error=true; run_errors; error.type)
          @pages(overview; AgentRunFailureRateHigh)

      - alert: AgentOnlyRunsFailed
        # The offset gives a retry, or a busy agent's next run, three minutes to end well.
        expr: |
          sum by (@AGENT) (sum_over_time(agent_otel:new{of="runs", outcome="error"}[57m] offset 3m)) > 0
          unless sum_over_time(agent_otel:new:other_runs[1h])
          # An agent that usually runs often needs two failures.
          unless (
            sum_over_time(agent_otel:new:other_runs[20h]) >= @limit(rare_runs)
            unless sum by (@AGENT) (sum_over_time(agent_otel:new{of="runs", outcome="error"}[2h] offset 3m)) >= 2
          )
          # AgentRunFailureRateHigh has told of these.
          unless max by (@AGENT) (max_over_time(agent_otel:recent{of="run_failures"}[1h])) >= @limit(min_events)
        labels:
          severity: critical
        annotations:
          summary: >-
            @WHO: {{ $value | humanize }} run(s) failed in the last hour, and there were no others.
          @breakdown(Errors; run_errors; error_type; 1h)
          @search(86400; error=true; run_errors; error.type)
          @pages(overview; AgentOnlyRunsFailed)

      - alert: AgentRunOverdue
        expr: |
          time() - agent_otel:last_run > @limit(seconds_between_runs)
          or time() - agent_otel:never_ran:since
            > on (@AGENT) min by (@AGENT) (agent_otel:thresholds{threshold="seconds_between_runs"})
        labels:
          severity: critical
        annotations:
          summary: >-
            @WHO: should have run, but no run has ended for {{ $value | humanizeDuration }}.
          @search(VALUE + 86400)
          @pages(overview; AgentRunOverdue)

      - alert: AgentModelErrorRateHigh
        expr: |
          @ratio(model_errors; model_calls; model_error_ratio)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            @WHO: {{ $value | humanizePercentage }} of model calls failed in 10 minutes
            (threshold @shown_limit(model_error_ratio; humanizePercentage)).
          @breakdown(Failures by model; model_errors; gen_ai_request_model error_type)
          @search(900; error=true; model_errors; gen_ai.request.model error.type)
          @pages(models; AgentModelErrorRateHigh)

      - alert: AgentModelErrorRateHigh
        expr: |
          @ratio(embedding_errors; embedding_calls; model_error_ratio)
        for: 1m
        labels:
          severity: critical
          gen_ai_operation_name: embeddings
        annotations:
          summary: >-
            @WHO: {{ $value | humanizePercentage }} of requests for embeddings failed in 10 minutes
            (threshold @shown_limit(model_error_ratio; humanizePercentage)).
          @breakdown(Failures by model; embedding_errors; gen_ai_request_model error_type)
          @search(900; error=true; embedding_errors; gen_ai.request.model error.type)
          @pages(models; AgentModelErrorRateHigh)

      - alert: AgentRunsSlow
        expr: |
          histogram_quantile(0.95, sum by (@AGENT, le) (agent_otel:recent{of="run_seconds"}))
          > @limit(run_p95_seconds)
          and on (@AGENT)
            agent_otel:recent{of="run_seconds", le="+Inf"} >= @limit(min_events)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            @WHO: over 5% of runs in 10 minutes took longer than
            @shown_limit(run_p95_seconds; humanizeDuration)
            (95th percentile about {{ $value | humanizeDuration }}).
          @search(2 * VALUE + 900)
            {{- "" }}&minDuration=@shown_limit(run_p95_seconds; printf "%.1fs")
          @pages(overview; AgentRunsSlow)

      - alert: AgentSpendHigh
        expr: |
          sum by (@AGENT) (agent_otel:recent{of="usd"})
          > @limit(spend_usd)
        labels:
          severity: critical
          unit: usd
        annotations:
          summary: >-
            @WHO: spent ${{ printf "%.2f" $value }} in 10 minutes
            (threshold $@shown_limit(spend_usd; printf "%.2f")).
          @breakdown(By model; usd; gen_ai_request_model)
          @search(900; ; usd; gen_ai.request.model)
          @pages(models; AgentSpendHigh)

      - alert: AgentSpendHigh
        expr: |
          sum by (@AGENT) (
            agent_otel:recent{of=~"input_tokens|output_tokens"}
            and on (@AGENT, gen_ai_request_model) agent_otel:recent{of="unpriced_calls"} > 0
            unless on (@AGENT, gen_ai_request_model) agent_otel:recent{of="usd"} > 0
          )
          > @limit(unpriced_tokens)
        labels:
          severity: critical
          unit: tokens
        annotations:
          summary: >-
            @WHO: used {{ $value | humanize }} tokens of unpriced models in 10 minutes
            (threshold @shown_limit(unpriced_tokens; humanize)).
          @breakdown(Calls by model; unpriced_calls; gen_ai_request_model)
          @search(900; ; unpriced_calls; gen_ai.request.model)
          @pages(models; AgentSpendHigh)

      # These two name the call and its trace in annotations. As labels, they would make a new alert
      # each time that another run became the worst.
      - alert: AgentRunStalled
        expr: |
          max by (@AGENT) (agent_otel:live{of="stalled_seconds"})
          > @limit(stalled_seconds)
        labels:
          severity: critical
        annotations:
          summary: >-
            @WHO: an open run has done nothing for {{ $value | humanizeDuration }}
            (threshold @shown_limit(stalled_seconds; humanizeDuration)).
            {{- range @query(topk(1, agent_otel_stalled_call_seconds{THIS} > 0)) }}
            It is stuck in {{ or .Labels.gen_ai_operation_name "an action" }}
            {{- with or .Labels.gen_ai_tool_name .Labels.gen_ai_request_model }} {{ . }}{{ end }}.{{ end }}
          @trace(agent_otel_stalled_call_seconds; VALUE + 900; agent_otel.stalled)
          @pages(overview; AgentRunStalled)

      - alert: AgentRunLooping
        expr: |
          max by (@AGENT) (agent_otel:live{of="calls"})
          > @limit(calls_per_run)
        labels:
          severity: critical
        annotations:
          summary: >-
            @WHO: an open run has made {{ $value | humanize }} calls
            (threshold @shown_limit(calls_per_run; humanize)).
            {{- range @query(topk(1, agent_otel_looping_run_calls{THIS} > 0)) }}
            {{- with .Labels.gen_ai_tool_name }} Its most repeated tool is {{ . }}.{{ end }}{{ end }}
          @trace(agent_otel_looping_run_calls; 900)
          @pages(tools; AgentRunLooping)

      - alert: AgentScoreLow
        expr: |
          (
            agent_otel:scores:1h{of="score_sum"}
            / ignoring (of) (agent_otel:scores:1h{of="scores"} >= @limit(min_events))
          )
          < ignoring (threshold) agent_otel:limit{threshold="min_score"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            @WHO: the mean of the score {{ $labels.gen_ai_evaluation_name }} fell to
            {{ printf "%.3g" $value }} over the last hour
            {{- range @query(agent_otel:limit{threshold='min_score',THIS}) }}
            {{- if eq .Labels.gen_ai_evaluation_name $labels.gen_ai_evaluation_name }}
            (threshold {{ printf "%.3g" .Value }}){{ end }}{{ end }}.
          @search(3600; gen_ai.evaluation.name)
          @pages(overview; AgentScoreLow)

      - alert: AgentHookErrors
        expr: sum by (@AGENT, hook) (agent_otel:recent{of="hook_errors"}) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            @WHO: hook {{ $labels.hook }} crashed
            {{ $value | humanize }} time(s) in 10 minutes.
          @search(900; agent_otel.hook)
          @pages(overview; AgentHookErrors)

      - alert: AgentTelemetryDropped
        # A lost export of cumulative metrics loses nothing, since the next one carries the totals.
        expr: |
          sum by (@AGENT, signal) (
            agent_otel:recent{of=~"dropped|collector_dropped", signal!="metrics"}
            or agent_otel:recent{of="dropped_deltas"}
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            @WHO: lost {{ $value | humanize }}
            {{ if eq $labels.signal "logs" }}log records
            {{- else if eq $labels.signal "metrics" }}exports of metrics
            {{- else }}spans{{ end }} in 10 minutes.
          @search_of_agents(900)
          @pages(overview; AgentTelemetryDropped)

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
          @JAEGER_HOME
          @pages(overview; AgentTracesNotStored)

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
          @JAEGER_HOME
          @pages(overview; AgentCollectorDown)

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
          @JAEGER_HOME
          @pages(overview; AgentTelemetryDropped)

  # Buckets for the dashboards' percentiles. They are most of a process's series, so they are
  # counted less often, in a group that cannot hold up the alerts.
  - name: agent-otel-durations
    interval: 2m
    rules:
      @duration_totals()
      - record: agent_otel:new:durations
        expr: |
          sum without (instance, started) (
            @gains(agent_otel:total:durations; 140)
            or (
              @gains_without_start(agent_otel:total:durations)
            )
          )
