"""What the rules count, and how they read it: from each process, or merged by a Collector."""

import re

from stack.rules.queries import AGENT, COLLECTOR, PROCESS, WITH_START

UNMERGED = 'agent_otel_merged=""'
MERGED = 'agent_otel:merged{of!="up"}'
MERGED_DROPS = 'agent_otel:merged{of="agent_otel_telemetry_dropped_total"}'
# The labels that agent_otel:new keeps, and those that agent_otel:new:by_label drops.
DETAILS = (
    "of, outcome, error_type, gen_ai_operation_name, gen_ai_request_model, gen_ai_tool_name, "
    "gen_ai_data_source_id, gen_ai_evaluation_name, rejected_by, stopped_by, hook, signal"
)
OUR_LABELS = (
    "outcome, error_type, gen_ai_operation_name, gen_ai_provider_name, gen_ai_request_model, "
    "gen_ai_response_model, gen_ai_token_modality, gen_ai_tool_name, service_name"
)

# By the value that the label `of` gets.
_COUNTS = {
    "dropped": "agent_otel_telemetry_dropped_total",
    "hook_errors": "agent_otel_hook_errors_total",
    "scores": "agent_otel_scores_total",
    "score_positive": "agent_otel_score_positive_total",
    "score_negative": "agent_otel_score_negative_total",
    "retrievals": "gen_ai_retrieval_duration_seconds_count",
    "embedding_calls": "gen_ai_client_embeddings_duration_seconds_count",
    "embedding_errors": 'gen_ai_client_embeddings_duration_seconds_count{error_type!=""}',
    "plans": "agent_otel_plans_total",
    "plan_rejections": "agent_otel_plan_rejections_total",
    "run_stops": "agent_otel_run_stops_total",
    "run_failures": 'agent_otel_runs_total{outcome="error"}',
    "run_errors": 'gen_ai_invoke_agent_duration_seconds_count{error_type!=""}',
    "run_tool_calls": "gen_ai_invoke_agent_tool_calls_sum",
    "run_model_calls": "gen_ai_invoke_agent_inference_calls_sum",
    "runs": "agent_otel_runs_total",
    "model_retries": "agent_otel_model_retries_total",
    "model_errors": 'gen_ai_client_inference_duration_seconds_count{error_type!=""}',
    "model_calls": "gen_ai_client_inference_duration_seconds_count",
    "unpriced_calls": "agent_otel_unpriced_calls_total",
    "usd": "agent_otel_cost_usd_total",
    "cached_tokens": "gen_ai_client_inference_usage_cache_read_input_tokens_total",
    "input_tokens": "gen_ai_client_inference_usage_input_tokens_total",
    "output_tokens": "gen_ai_client_inference_usage_output_tokens_total",
    "tool_rejections": "agent_otel_tool_rejections_total",
    "tool_failures": "agent_otel_tool_failures_total",
    # A call can fail before its tool runs, and then it has no duration.
    "tool_calls": "agent_otel_tool_failures_total"
    ' or gen_ai_execute_tool_duration_seconds_count{error_type=""}',
}
_BY_LABEL = ("unpriced_calls", "usd", "input_tokens", "output_tokens", "runs", "tool_failures")
_TABLES = {
    "counts": _COUNTS,
    "by_label": {"run_failures": f"{_COUNTS['run_failures']} or 0 * {_COUNTS['runs']}"}
    | {name: _COUNTS[name] for name in _BY_LABEL},
    "deltas_only": {
        "dropped_deltas": 'agent_otel_telemetry_dropped_total{signal="metrics"}',
        "run_seconds": "gen_ai_invoke_agent_duration_seconds_bucket",
    },
}
_MODEL = "gen_ai_request_model"
_DURATIONS = {
    "tool_seconds": ("gen_ai_execute_tool_duration_seconds_bucket", "gen_ai_tool_name"),
    "model_seconds": ("gen_ai_client_inference_duration_seconds_bucket", _MODEL),
    "first_chunk_seconds": ("gen_ai_client_inference_time_to_first_chunk_seconds_bucket", _MODEL),
    "embedding_seconds": ("gen_ai_client_embeddings_duration_seconds_bucket", _MODEL),
    "retrieval_seconds": ("gen_ai_retrieval_duration_seconds_bucket", "gen_ai_data_source_id"),
}
_SELECTOR = re.compile(r"(\w+_(?:total|count|sum|bucket))\b(?:\{(.+?)\})?")


def of(name: str, series: str) -> str:
    return f'label_replace({series}, "of", "{name}", "", "")'


def _matchers(*matchers: str | None) -> str:
    return "{" + ", ".join(filter(None, matchers)) + "}"


def _unmerged(series: str) -> str:
    return _SELECTOR.sub(lambda found: found[1] + _matchers(found[2], UNMERGED), series)


def _merged_gains(series: str) -> str:
    return _SELECTOR.sub(
        lambda found: "agent_otel:merged:new" + _matchers(f'of="{found[1]}"', found[2]), series
    )


def per_process(table: str) -> str:
    return "\nor ".join(of(name, _unmerged(series)) for name, series in _TABLES[table].items())


def merged(table: str) -> str:
    return "\nor ".join(of(name, _merged_gains(series)) for name, series in _TABLES[table].items())


def buckets(record: str, name: str, histogram: str, by: str) -> str:
    return f"""- record: {record}
  labels:
    of: {name}
  expr: |
    max without ({COLLECTOR}) (
      sum by ({PROCESS}, {COLLECTOR}, {by}) ({_unmerged(histogram)})
    )
    {WITH_START}"""


def duration_totals() -> str:
    return "\n".join(
        buckets("agent_otel:total:durations", name, histogram, f"{by}, le")
        for name, (histogram, by) in _DURATIONS.items()
    )


def merged_durations() -> str:
    return "\nor ".join(
        of(name, f"sum by ({AGENT}, {by}, le) ({_merged_gains(histogram)})")
        for name, (histogram, by) in _DURATIONS.items()
    )


def merged_totals() -> str:
    """Selects each merged series that a table above reads."""
    read = [series for table in _TABLES.values() for series in table.values()]
    read += [histogram for histogram, _ in _DURATIONS.values()]
    names = sorted({found[1] for series in read for found in _SELECTOR.finditer(series)})
    return f'{{__name__=~"{"|".join(names)}", agent_otel_merged="true"}}'


def was_up(before: str) -> str:
    """The addresses where the same Collector answered. A target with new labels did not."""
    return f"""(
  min by (instance) ({before} or 0 * agent_otel:merged{{of="up"}}) == 1
  unless on (instance) (agent_otel:merged:collectors offset 1ms unless agent_otel:merged:collectors)
)"""
