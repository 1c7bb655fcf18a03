"""What each dashboard shows. `make dashboards` writes them out as JSON, next to this file."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import Dashboard

from agent_otel.telemetry import catalog
from dashboards.panels import (
    bars,
    board,
    label_choice,
    lines,
    number,
    pages,
    percentiles,
    ranking,
    scores,
)
from dashboards.promql import CHOSEN, RANGE, STEP, count, durations, labelled, live, new, ratio
from dashboards.runbooks import sections

AGENT = "gen_ai_agent_name"
TOOL = "gen_ai_tool_name"
ENVIRONMENT = "deployment_environment_name"
SOURCE = "gen_ai_data_source_id"
SCORE = "gen_ai_evaluation_name"
MODEL = "gen_ai_request_model"
COUNT, SHARE, USD, SECONDS = "short", "percentunit", "currencyUSD", "s"

COST = new("usd")
COST_NOTE = "Estimated from token counts and prices. Unpriced calls are left out."


def overview() -> Dashboard:
    runs = new("runs")
    failed = new("run_failures")
    active, stalled = live("runs"), live("stalled_seconds")
    firing = f'ALERTS{{alertname=~"Agent.+", alertstate="firing", {CHOSEN}}}'
    alert_columns = f"alertname, {AGENT}, job, {ENVIRONMENT}, severity"
    dropped = new("dropped")
    return board(
        "overview",
        "Agents: Overview",
        [
            number("Runs", count(runs, RANGE), COUNT, catalog.RUNS.help),
            number("Failed runs", ratio(failed, runs, RANGE), SHARE, "Ended in an error.", red=0.1),
            number("Spend", count(COST, RANGE), USD, COST_NOTE),
            number("Live runs", f"sum({active})", COUNT, catalog.RUNS_ACTIVE.help),
            number("Longest stall", f"max({stalled})", SECONDS, catalog.RUN_STALLED.help, red=300),
            number("Firing alerts", f"count({firing})", COUNT, "Listed below.", red=1),
            bars(
                "Runs by outcome", count(runs, STEP, "outcome"), "outcome", COUNT, catalog.RUNS.help
            ),
            ranking(
                "Alerts firing now",
                f"count by ({alert_columns}) ({firing})",
                alert_columns,
                "Firing",
                COUNT,
                "Each has a section in the runbooks.",
            ),
            percentiles("Run duration", catalog.RUN_DURATION, new("run_seconds"), AGENT),
            bars("Spend by agent", count(COST, STEP, AGENT), AGENT, USD, COST_NOTE),
            lines(
                "Live runs by agent",
                f"sum by ({AGENT}) ({active})",
                AGENT,
                COUNT,
                catalog.RUNS_ACTIVE.help,
            ),
            lines(
                "Longest stall by agent",
                f"max by ({AGENT}) ({stalled})",
                AGENT,
                SECONDS,
                catalog.RUN_STALLED.help,
            ),
            bars("Runs by agent", count(runs, STEP, AGENT), AGENT, COUNT, catalog.RUNS.help),
            bars(
                "What stopped runs",
                count(new("run_stops"), STEP, "stopped_by"),
                "stopped_by",
                COUNT,
                catalog.RUN_STOPS.help,
            ),
            bars(
                "Hook crashes",
                count(new("hook_errors"), STEP, "hook"),
                "hook",
                COUNT,
                "Hooks that raised, or could not take effect.",
            ),
            bars(
                "Telemetry dropped",
                count(dropped, STEP, "signal"),
                "signal",
                COUNT,
                catalog.TELEMETRY_DROPPED.help,
            ),
            ranking(
                "Failed runs by error",
                count(new("run_errors"), RANGE, f"{AGENT}, error_type"),
                f"{AGENT}, error_type",
                "Runs",
                COUNT,
                "Runs that ended in an error.",
            ),
            scores(
                "Mean score",
                ratio(new("score_sum"), new("scores"), STEP, f"{AGENT}, {SCORE}"),
                f"{AGENT}, {SCORE}",
                "What score() was given, at the time that it was called.",
            ),
        ],
    )


def tools_and_plans() -> Dashboard:
    failures = new("tool_failures")
    calls = new("tool_calls")
    rejections = new("tool_rejections")
    plans, rejected_plans = new("plans"), new("plan_rejections")
    note = "Rejected calls are counted apart."
    longest = f"max({live('calls')})"
    return board(
        "tools",
        "Agents: Tools and plans",
        [
            number("Tool calls", count(calls, RANGE), COUNT, note),
            number("Failed tool calls", ratio(failures, calls, RANGE), SHARE, note, red=0.1),
            number(
                "Rejected tool calls", count(rejections, RANGE), COUNT, catalog.TOOL_REJECTIONS.help
            ),
            number("Plans", count(plans, RANGE), COUNT, catalog.PLANS.help),
            number(
                "Rejected plans",
                ratio(rejected_plans, plans, RANGE),
                SHARE,
                catalog.PLAN_REJECTIONS.help,
                red=0.3,
            ),
            number("Most calls in a live run", longest, COUNT, catalog.RUN_CALLS_MAX.help, red=100),
            lines("Failure rate by tool", ratio(failures, calls, STEP, TOOL), TOOL, SHARE, note),
            ranking(
                "Failures by tool and error",
                count(failures, RANGE, f"{TOOL}, error_type, {AGENT}"),
                f"{TOOL}, error_type, {AGENT}",
                "Failures",
                COUNT,
                catalog.TOOL_FAILURES.help,
            ),
            bars("Calls by tool", count(calls, STEP, TOOL), TOOL, COUNT, note),
            percentiles("Tool duration", catalog.TOOL_DURATION, durations("tool_seconds"), TOOL),
            ranking(
                "Who rejected tool calls",
                count(rejections, RANGE, f"rejected_by, {TOOL}"),
                f"rejected_by, {TOOL}",
                "Rejections",
                COUNT,
                catalog.TOOL_REJECTIONS.help,
            ),
            bars(
                "Who rejected plans",
                count(rejected_plans, STEP, "rejected_by"),
                "rejected_by",
                COUNT,
                catalog.PLAN_REJECTIONS.help,
            ),
            *(
                lines(
                    title,
                    ratio(new(of), new("runs"), STEP, AGENT),
                    AGENT,
                    COUNT,
                    f"{metric.help} The mean.",
                )
                for title, of, metric in (
                    ("Tool calls per run", "run_tool_calls", catalog.RUN_TOOL_CALLS),
                    ("Model calls per run", "run_model_calls", catalog.RUN_MODEL_CALLS),
                )
            ),
            percentiles(
                "Retrieval duration",
                catalog.RETRIEVAL_DURATION,
                durations("retrieval_seconds"),
                SOURCE,
            ),
            ranking(
                "Failed retrievals",
                count(new("retrievals", 'error_type!=""'), RANGE, f"{SOURCE}, error_type"),
                f"{SOURCE}, error_type",
                "Failures",
                COUNT,
                "Searches of a data source that ended in an error.",
            ),
        ],
    )


def models_and_cost() -> Dashboard:
    calls = new("model_calls")
    errors = new("model_errors")
    read, written = new("input_tokens"), new("output_tokens")
    cached, unpriced = new("cached_tokens"), new("unpriced_calls")
    prompts = new("input_tokens", 'gen_ai_operation_name!="embeddings"')
    cache_note = catalog.CACHE_READ_TOKENS.help
    return board(
        "models",
        "Agents: Models and cost",
        [
            number("Spend", count(COST, RANGE), USD, COST_NOTE),
            number("Unpriced calls", count(unpriced, RANGE), COUNT, catalog.UNPRICED_CALLS.help),
            number("Input tokens", count(read, RANGE), COUNT, catalog.INPUT_TOKENS.help),
            number("Output tokens", count(written, RANGE), COUNT, catalog.OUTPUT_TOKENS.help),
            number("Cache share", ratio(cached, prompts, RANGE), SHARE, cache_note),
            number(
                "Failed model calls", ratio(errors, calls, RANGE), SHARE, "Of all calls.", red=0.1
            ),
            bars("Spend by model", count(COST, STEP, MODEL), MODEL, USD, COST_NOTE),
            ranking(
                "Cost by agent and model",
                count(COST, RANGE, f"{AGENT}, {MODEL}"),
                f"{AGENT}, {MODEL}",
                "Cost",
                USD,
                COST_NOTE,
            ),
            bars(
                "Input tokens by model",
                count(read, STEP, MODEL),
                MODEL,
                COUNT,
                catalog.INPUT_TOKENS.help,
            ),
            bars(
                "Output tokens by model",
                count(written, STEP, MODEL),
                MODEL,
                COUNT,
                catalog.OUTPUT_TOKENS.help,
            ),
            percentiles(
                "Model call duration", catalog.MODEL_DURATION, durations("model_seconds"), MODEL
            ),
            percentiles(
                "Time to first chunk",
                catalog.TIME_TO_FIRST_CHUNK,
                durations("first_chunk_seconds"),
                MODEL,
            ),
            lines(
                "Cache share by model",
                ratio(cached, prompts, STEP, MODEL),
                MODEL,
                SHARE,
                cache_note,
            ),
            ranking(
                "Failures by model and error",
                count(new("model_errors|embedding_errors"), RANGE, f"{MODEL}, error_type"),
                f"{MODEL}, error_type",
                "Failures",
                COUNT,
                "Model calls and requests for embeddings that ended in an error.",
            ),
            bars(
                "Retries by model",
                count(new("model_retries"), STEP, f"{MODEL}, error_type"),
                f"{MODEL}, error_type",
                COUNT,
                catalog.MODEL_RETRIES.help,
            ),
            percentiles(
                "Embeddings duration",
                catalog.EMBEDDINGS_DURATION,
                durations("embedding_seconds"),
                MODEL,
            ),
        ],
    )


def by_label() -> Dashboard:
    by = "$label"
    runs, failed, cost = labelled("runs"), labelled("run_failures"), labelled("usd")
    note = "Choose a label that you named in setup(labels=...). _OTHER is all values past the cap."
    tables = [
        ("Spend", count(cost, RANGE, by), USD),
        ("Failed runs", ratio(failed, runs, RANGE, by), SHARE),
        ("Runs", count(runs, RANGE, by), COUNT),
        ("Tool failures per run", ratio(labelled("tool_failures"), runs, RANGE, by), COUNT),
        ("Tokens", count(labelled("input_tokens|output_tokens"), RANGE, by), COUNT),
        ("Unpriced calls", count(labelled("unpriced_calls"), RANGE, by), COUNT),
    ]
    return board(
        "by-label",
        "Agents: By label",
        [
            bars("Spend over time", count(cost, STEP, by), by, USD, note),
            lines("Failed runs over time", ratio(failed, runs, STEP, by), by, SHARE, note),
            *(
                ranking(title, query, by, title, unit, note, ">= 0")
                for title, query, unit in tables
            ),
        ],
        label_choice(["__name__", "of", "job", ENVIRONMENT, AGENT]),
    )


def runbooks() -> Dashboard:
    return pages("runbooks", "Agents: Runbooks", sections())


def render() -> dict[str, str]:
    """Each file's name and text."""
    encoder = JSONEncoder(sort_keys=True, indent=2)
    return {
        f"{build.__name__.replace('_', '-')}.json": encoder.encode(build()) + "\n"
        for build in (overview, tools_and_plans, models_and_cost, by_label, runbooks)
    }


if __name__ == "__main__":
    for name, text in render().items():
        Path(__file__).with_name(name).write_text(text)
