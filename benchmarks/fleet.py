"""The table for fleets, on the real Collector and Prometheus."""

from stack.native import ROOT

from benchmarks import fleet_counts
from benchmarks.fleet_cost import (
    HOUR,
    History,
    committed,
    copies,
    one_cumulative_process,
    series_of,
)
from benchmarks.fleet_stack import Stack, shipped_rules

# Its rules are those of 0.1.0, and its dashboards read each process's own series.
BEFORE = "410e361"
# Each dashboard, and the earlier one that it is compared with.
DASHBOARDS = {name: name for name in ("overview", "tools-and-plans", "models-and-cost")} | {
    "by-label": "overview"
}


def fleet(processes):
    """Yields each row. The cumulative fleets are a tenth and a hundredth of `processes`."""
    with Stack() as stack:
        prometheus, row = fleet_counts.round_robin(stack, processes, real=3, seconds=10)
        merged = series_of(prometheus)
    yield f"{processes:,} simulated and 3 real processes, delta, two Collectors", *row
    yield from _costs(merged, max(processes // 10, 1), max(processes // 100, 1))
    scripts = processes * 36 // 10
    yield f"{scripts:,} one-run processes in an hour", *fleet_counts.one_run_each(scripts)
    rows = fleet_counts.replace_and_kill(max(processes // 10, 2), seconds=2)
    for name, row in zip(("Replace a Collector", "Kill a Collector"), rows, strict=True):
        yield name, *row


def _costs(merged, many, few):
    rules, old_rules = shipped_rules(), committed(BEFORE, "alerts/rules.yml")
    series, old_series = one_cumulative_process(rules, old_rules)

    with History(merged, HOUR) as history:
        boards = {
            name: history.dashboard_cost((ROOT / f"dashboards/{name}.json").read_text())
            for name in DASHBOARDS
        }
        cost = history.rules_cost(rules, 6)
    # An hour of these would not fit in memory. A short history makes their rules cheaper.
    with History(copies(old_series, many), steps=4) as history:
        old_cost = history.rules_cost(old_rules, 3)
    yield _compared(f"Rules for that fleet, against {many} processes before", cost, old_cost, 0.25)

    with History(copies(series, few), HOUR) as history:
        cost = history.rules_cost(rules, 16)
    with History(copies(old_series, few), HOUR) as history:
        old_cost = history.rules_cost(old_rules, 16)
        yield _compared(f"Rules for {few} cumulative processes, against before", cost, old_cost, 1)
        old_boards = {
            name: history.dashboard_cost(committed(BEFORE, f"dashboards/{name}.json"))
            for name in dict.fromkeys(DASHBOARDS.values())
        }
    for name, old_name in DASHBOARDS.items():
        load = f"Dashboard {name} for that fleet, against {old_name} at {few} processes before"
        yield _compared(load, boards[name], old_boards[old_name], 0.1)


def _compared(load, cost, before, target):
    result = f"{cost:.2f} s of CPU against {before:.2f} s: {cost / before:.3f}×"
    return load, result, f"under {target}×", cost < target * before
