"""The rows of the overhead table: a workload, our figure, what it is compared with, the target."""

import subprocess
from collections import defaultdict

from benchmarks.contest import RIVALS, Entry, environment
from benchmarks.own_loop import INPUT_TOKENS, MODEL_CALLS

US = "agent-otel"
SPANS = 2 * MODEL_CALLS


def require_all_the_work(counts, spans=SPANS, calls=MODEL_CALLS):
    has_metrics = "v1/metrics" in counts["paths"]
    if (counts["spans"], counts["tokens"], has_metrics) != (spans, calls * INPUT_TOKENS, True):
        raise SystemExit(f"agent-otel did not export the whole run: {counts}")


def cost(results, key, less=None):
    whole, here = (results.micros(key, less, clock) / 1000 for clock in ("process", "thread"))
    return f"{whole:.2f} ms ({here:.2f})"


def own_loop(contest):
    names = (US, "unsampled", "official")
    results = contest.hold("own", {name: Entry(name, "run", 64) for name in names})
    require_all_the_work(results.counts[US])
    if results.counts["unsampled"]["paths"] != {"v1/metrics", "v1/logs"}:
        raise SystemExit("an unsampled run must give metrics and logs, and no span")
    ratio, figure = results.ratio(US, "official")
    rival = f"Official helper {cost(results, 'official')}"
    yield "Own loop", cost(results, US), rival, figure, "0.85×", ratio <= 0.85
    ratio, figure = results.ratio("unsampled", US)
    yield (
        "An unsampled run",
        cost(results, "unsampled"),
        "A sampled one",
        figure,
        "0.4×",
        ratio <= 0.4,
    )


def against_rivals(contest, family, workloads, rivals):
    """Yields each workload with the results and its rivals' keys, cheapest first."""
    names = ("bare", US, *rivals)
    entries = {(w, name): Entry(name, w, runs) for w, runs in workloads.items() for name in names}
    results = contest.hold(family, entries)
    for workload in workloads:
        if idle := [name for name in rivals if not results.counts[workload, name]["spans"]]:
            raise SystemExit(f"{idle[0]} made no spans on {workload}")
        bare = (workload, "bare")
        keys = sorted(((workload, name) for name in rivals), key=results.micros)
        ours = f"{cost(results, (workload, US), bare)} on {results.micros(bare) / 1000:.1f} ms"
        theirs = "; ".join(
            f"{RIVALS[key[1]]} {cost(results, key, bare)}, {results.counts[key]['spans']:.0f} spans"
            for key in keys
        ).replace(", 1 spans", "")
        yield workload, results, keys, (ours, theirs)


def frameworks(contest):
    workloads = dict.fromkeys(("LangChain, sync", "LangChain, async", "OpenAI Agents SDK"), 8)
    for workload, results, rivals, cells in against_rivals(
        contest, "frameworks", workloads, RIVALS
    ):
        ours, bare = (workload, US), (workload, "bare")
        require_all_the_work(results.counts[ours])
        if workload.startswith("LangChain"):
            ratio, figure = results.ratio(ours, rivals[0], bare)
            yield workload, *cells, figure, "0.5×", ratio <= 0.5
        else:
            spans = {key: results.counts[key]["spans"] for key in rivals}
            best = min(rivals, key=lambda key: results.micros(key, bare) / spans[key])
            ratio, figure = results.ratio(ours, best, bare, spans[best] / SPANS)
            yield f"{workload}, per span", *cells, figure, "under 1×", ratio < 1


def openai(contest):
    workloads = {"A plain OpenAI call": 64, "A stream of 1,000 chunks": 2}
    names = ("official", "openinference")
    for workload, results, rivals, cells in against_rivals(contest, "openai", workloads, names):
        require_all_the_work(results.counts[workload, US], 1, 1)
        ratio, figure = results.ratio((workload, US), rivals[0], (workload, "bare"))
        yield workload, *cells, figure, "under 1×", ratio < 1


def budget(contest):
    entries = {n: Entry(US, "budgeted calls", 10, {"messages": n}) for n in (2, 200)}
    results = contest.hold("own", entries)
    ratio, figure = results.ratio(200, 2)
    row = "Ten model calls under `budget()`, 200 messages"
    yield row, cost(results, 200), f"2 messages {cost(results, 2)}", figure, "1.2×", ratio <= 1.2


def long_run(contest):
    entries = {n: Entry(US, "tool calls", 5_000 // n, {"calls": n}) for n in (500, 5_000)}
    results = contest._replace(rounds=2).hold("own", entries)
    ratio, figure = results.ratio(5_000, 500, scale=0.1)
    yield "A tool call in a run of 5,000", "", "In a run of 500", figure, "1.2×", ratio <= 1.2


def idle_client(contest):
    ways = ("sync", "async")
    entries = {(w, name): Entry(name, w, 5000) for w in ways for name in ("bare", US)}
    results = contest.hold("idle", entries)
    added = [results.micros((way, US), (way, "bare")) for way in ways]
    figure = f"{added[0]:.1f} µs; {added[1]:.1f} µs if async"
    yield "An OpenAI call that is not recorded", figure, "", "", "under 5 µs", max(added) < 5


def importing(contest):
    statements = ("import agent_otel", "import opentelemetry.sdk.trace, opentelemetry.sdk.metrics")
    python, times = contest.environments / "agent-otel/bin/python", defaultdict(list)
    for _ in range(contest.rounds):
        for statement in statements:
            clock = "time.process_time()"
            script = f"import time; began = {clock}; {statement}; print({clock} - began)"
            output = subprocess.check_output([python, "-c", script], env=environment())
            times[statement].append(float(output) * 1000)
    ours, sdk = (min(times[statement]) for statement in statements)
    row = "`import agent_otel`", f"{ours:.0f} ms", f"The OTel SDK {sdk:.0f} ms"
    yield *row, f"{ours / sdk:.2f}×", "0.33×", ours / sdk < 1 / 3
