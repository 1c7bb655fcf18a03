"""CPU per run, side by side. Contestants take turns, and each is judged by its fastest batch."""

import json
import os
import subprocess
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks.own_loop import INPUT_TOKENS, MODEL_CALLS

ROOT = Path(__file__).resolve().parent.parent
RIVALS = {"official": "Official", "openinference": "OpenInference", "openllmetry": "OpenLLMetry"}
SPANS = 2 * MODEL_CALLS


def environment(**extra):
    """No settings of the developer's, and nothing that leaves the machine."""
    kept = {key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ}
    return kept | {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "0"} | extra


class Remote(subprocess.Popen):
    def __init__(self, environments, name, family):
        python = environments / (name if name in RIVALS else "agent-otel") / "bin/python"
        super().__init__(
            [python, "-m", "benchmarks.contestant", name, family],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment(OTEL_LOGS_EXPORTER="none"),
        )

    def measure(self, workload, runs, **arguments):
        request = json.dumps({"workload": workload, "runs": runs, **arguments})
        print(request, file=self.stdin, flush=True)
        if not (answer := self.stdout.readline()):
            raise SystemExit(f"{self.args[3]} failed on {workload}")
        return json.loads(answer)


def compete(environments, family, entries, rounds):
    """`entries` maps a key to (contestant, workload, runs a batch, arguments)."""
    with ExitStack() as running:
        names = dict.fromkeys(name for name, *_ in entries.values())
        remotes = {n: running.enter_context(Remote(environments, n, family)) for n in names}
        results, times = {}, defaultdict(list)
        for key, (name, workload, runs, arguments) in entries.items():  # Also the warm-up.
            results[key] = remotes[name].measure(workload, runs, count_tokens=True, **arguments)
        for _ in range(rounds):
            for key, (name, workload, runs, arguments) in entries.items():
                times[key].append(remotes[name].measure(workload, runs, **arguments)["micros"])
    return {key: result | {"micros": min(times[key])} for key, result in results.items()}


def require_all_the_work(result):
    if (result["spans"], result["tokens"]) != (SPANS, MODEL_CALLS * INPUT_TOKENS):
        raise SystemExit(f"agent-otel did not record the whole run: {result}")


def own_loop(environments, rounds):
    names = ("agent-otel", "scrape", "no-hooks", "official")
    entries = {name: (name, "run", 200, {}) for name in names}
    entries["bare"] = ("no-hooks", "bare spans", 200, {})
    results = compete(environments, "own", entries, rounds)
    require_all_the_work(results["agent-otel"])
    require_all_the_work(results["scrape"])
    bare = results["bare"]["micros"]
    ours, scrape, idle, rival = (results[name]["micros"] / bare for name in names)
    unit = f"eight bare spans ({bare:,.0f} µs)"
    yield (
        "Own loop, metrics through the app's meter provider",
        f"{ours:.2f}× {unit}",
        f"{rival:.2f}× (util-genai)",
        "below the rival",
        ours < rival,
    )
    yield "Own loop, metrics by scrape", f"{scrape:.2f}×", "none", "1.8×", scrape <= 1.8
    yield "An operation with no hooks", f"{idle:.2f}× a bare span", "", "under 0.2×", idle < 0.2


def long_run(environments, rounds):
    entries = {
        calls: ("agent-otel", "tool calls", 10_000 // calls, {"calls": calls})
        for calls in (1_000, 10_000)
    }
    results = compete(environments, "own", entries, max(rounds // 6, 2))
    ratio = results[10_000]["micros"] / results[1_000]["micros"] / 10
    figure = f"{ratio:.2f}× the cost per call in a run of 1,000"
    yield "A run of 10,000 tool calls", figure, "", "under 1.2×", ratio < 1.2


def frameworks(environments, rounds):
    workloads = ("LangChain, sync", "LangChain, async", "OpenAI Agents SDK")
    names = ("bare", "agent-otel", *RIVALS)
    entries = {(w, name): (name, w, 20, {}) for w in workloads for name in names}
    results = compete(environments, "frameworks", entries, max(rounds // 2, 2))
    for workload in workloads:
        bare = results[workload, "bare"]["micros"]
        added = {name: results[workload, name]["micros"] - bare for name in names}
        spans = {name: results[workload, name]["spans"] for name in names}
        require_all_the_work(results[workload, "agent-otel"])
        if idle := [name for name in RIVALS if not spans[name]]:
            raise SystemExit(f"{idle[0]} made no spans on {workload}")
        ours = f"{added['agent-otel'] / 1000:.2f} ms added to {bare / 1000:.1f} ms"
        rivals = "; ".join(
            f"{RIVALS[name]} {added[name] / 1000:.2f} ms, {spans[name]:.0f} spans"
            for name in sorted(RIVALS, key=added.get)
        )
        if workload.startswith("LangChain"):
            ratio = added["agent-otel"] / min(added[name] for name in RIVALS)
            yield workload, f"{ours}: {ratio:.2f}× the best rival", rivals, "0.5×", ratio <= 0.5
        else:
            ratio = added["agent-otel"] / SPANS / min(added[n] / spans[n] for n in RIVALS)
            figure = f"{ours}: {ratio:.2f}× the best rival per span"
            yield workload, figure, rivals, "under 1×", ratio < 1


def idle_client(environments, rounds):
    names = ("bare", "agent-otel")
    entries = {(w, name): (name, w, 5000, {}) for w in ("sync", "async") for name in names}
    results = compete(environments, "clients", entries, rounds)
    added = [
        results[way, "agent-otel"]["micros"] - results[way, "bare"]["micros"]
        for way in ("sync", "async")
    ]
    figure = f"{added[0]:.1f} µs more; {added[1]:.1f} µs if async"
    yield "A call of OpenAI's SDK outside any operation", figure, "", "under 5 µs", max(added) < 5


def importing(environments, rounds):
    statements = ("import agent_otel", "import opentelemetry.sdk.trace, opentelemetry.sdk.metrics")
    python, times = environments / "agent-otel/bin/python", defaultdict(list)
    for _ in range(rounds):
        for statement in statements:
            clock = "time.process_time()"
            script = f"import time; began = {clock}; {statement}; print({clock} - began)"
            output = subprocess.check_output([python, "-c", script], env=environment())
            times[statement].append(float(output))
    ours, sdk = (min(times[statement]) for statement in statements)
    figure = f"{ours / sdk:.2f}× importing the OTel SDK ({sdk * 1000:.0f} ms)"
    yield "`import agent_otel`", figure, "", "under 0.33×", ours / sdk < 1 / 3
