"""What each dashboard shows. `make dashboards` writes them out as JSON, next to this file."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import Dashboard

from agent_otel.telemetry import catalog
from dashboards.panels import bars, board, lines, number, percentiles, ranking
from dashboards.promql import CHOSEN, RANGE, STEP, count, mean, ratio, series

AGENT = "gen_ai_agent_name"
TOOL = "gen_ai_tool_name"
MODEL = "gen_ai_request_model"
COUNT, SHARE, USD, SECONDS = "short", "percentunit", "currencyUSD", "s"

COST = series(catalog.COST)
COST_NOTE = "Estimated from token counts and prices. Unpriced calls are left out."


def overview() -> Dashboard:
    runs = series(catalog.RUNS)
    failed = series(catalog.RUNS, where='outcome="error"')
    active, stalled = series(catalog.RUNS_ACTIVE), series(catalog.RUN_STALLED)
    firing = f'ALERTS{{alertname=~"Agent.+", alertstate="firing", {CHOSEN}}}'
    alert_columns = f"alertname, {AGENT}, job, severity"
    dropped = series(catalog.TELEMETRY_DROPPED)
    return board(
        "overview",
        "Agents: Overview",
        [
            number("Runs", count(runs, RANGE), COUNT, catalog.RUNS.help),
            number("Failed runs", ratio(failed, runs, RANGE), SHARE, "Ended in an error.", red=0.1),
            number("Spend", count(COST, RANGE), USD, COST_NOTE),
            number("Live runs", f"sum({active})", COUNT, catalog.RUNS_ACTIVE.help),
            number("Longest stall", f"max({stalled})", SECONDS, catalog.RUN_STALLED.help, red=300),
            number("Firing alerts", f"count({firing})", COUNT, "Needs the alert rules.", red=1),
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
            percentiles("Run duration", catalog.RUN_DURATION, AGENT),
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
                count(series(catalog.RUN_STOPS), STEP, "stopped_by"),
                "stopped_by",
                COUNT,
                catalog.RUN_STOPS.help,
            ),
            bars(
                "Hook crashes",
                count(series(catalog.HOOK_ERRORS), STEP, "hook"),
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
        ],
    )


def tools_and_plans() -> Dashboard:
    failures = series(catalog.TOOL_FAILURES)
    # A call can fail before its tool runs, and then it has no duration.
    calls = [series(catalog.TOOL_DURATION, "_count", 'error_type=""'), failures]
    rejections = series(catalog.TOOL_REJECTIONS)
    plans, rejected_plans = series(catalog.PLANS), series(catalog.PLAN_REJECTIONS)
    note = "Rejected calls are counted apart."
    longest = f"max({series(catalog.RUN_CALLS_MAX)})"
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
            percentiles("Tool duration", catalog.TOOL_DURATION, TOOL),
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
                lines(title, mean(metric, STEP, AGENT), AGENT, COUNT, f"{metric.help} The mean.")
                for title, metric in (
                    ("Tool calls per run", catalog.RUN_TOOL_CALLS),
                    ("Model calls per run", catalog.RUN_MODEL_CALLS),
                )
            ),
        ],
    )


def models_and_cost() -> Dashboard:
    calls = series(catalog.MODEL_DURATION, "_count")
    errors = series(catalog.MODEL_DURATION, "_count", 'error_type!=""')
    read, written = series(catalog.INPUT_TOKENS), series(catalog.OUTPUT_TOKENS)
    cached, unpriced = series(catalog.CACHE_READ_TOKENS), series(catalog.UNPRICED_CALLS)
    cache_note = catalog.CACHE_READ_TOKENS.help
    return board(
        "models",
        "Agents: Models and cost",
        [
            number("Spend", count(COST, RANGE), USD, COST_NOTE),
            number("Unpriced calls", count(unpriced, RANGE), COUNT, catalog.UNPRICED_CALLS.help),
            number("Input tokens", count(read, RANGE), COUNT, catalog.INPUT_TOKENS.help),
            number("Output tokens", count(written, RANGE), COUNT, catalog.OUTPUT_TOKENS.help),
            number("Cache share", ratio(cached, read, RANGE), SHARE, cache_note),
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
            percentiles("Model call duration", catalog.MODEL_DURATION, MODEL),
            percentiles("Time to first chunk", catalog.TIME_TO_FIRST_CHUNK, MODEL),
            lines(
                "Cache share by model", ratio(cached, read, STEP, MODEL), MODEL, SHARE, cache_note
            ),
            ranking(
                "Failures by model and error",
                count(errors, RANGE, f"{MODEL}, error_type"),
                f"{MODEL}, error_type",
                "Failures",
                COUNT,
                "Model calls that ended in an error.",
            ),
        ],
    )


def render() -> dict[str, str]:
    """Each file's name and text."""
    encoder = JSONEncoder(sort_keys=True, indent=2)
    return {
        f"{build.__name__.replace('_', '-')}.json": encoder.encode(build()) + "\n"
        for build in (overview, tools_and_plans, models_and_cost)
    }


if __name__ == "__main__":
    for name, text in render().items():
        Path(__file__).with_name(name).write_text(text)
