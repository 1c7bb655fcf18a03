"""Has contestants take turns at batches of runs, and gives ratios with their spread."""

import json
import math
import os
import subprocess
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.receiver import Receiver

ROOT = Path(__file__).resolve().parent.parent
RIVALS = {"official": "Official", "openinference": "OpenInference", "openllmetry": "OpenLLMetry"}


def environment(**extra):
    """No settings of the developer's, and nothing that leaves the machine."""
    kept = {key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ}
    return kept | {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "0"} | extra


class Remote(subprocess.Popen):
    def __init__(self, environments, name, family, endpoint):
        python = environments / (name if name in RIVALS else "agent-otel") / "bin/python"
        sampler = {"OTEL_TRACES_SAMPLER": "always_off"} if name == "unsampled" else {}
        super().__init__(
            [python, "-m", "benchmarks.contestant", name, family],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment(OTEL_EXPORTER_OTLP_ENDPOINT=f"{endpoint}/{name}", **sampler),
        )
        # Threads that pass the GIL between cores cost an amount that varies from batch to batch.
        os.sched_setaffinity(self.pid, {max(os.sched_getaffinity(0))})

    def measure(self, workload, runs, **arguments):
        request = json.dumps({"workload": workload, "runs": runs, **arguments})
        print(request, file=self.stdin, flush=True)
        if not (answer := self.stdout.readline()):
            raise SystemExit(f"{self.args[3]} failed on {workload}")
        return json.loads(answer)


class Entry(NamedTuple):
    contestant: str
    workload: str
    runs: int  # In one batch.
    arguments: dict = {}  # noqa: RUF012


class Results:
    """For each heat, the fastest batch of each entry. Other work only ever slows a batch."""

    def __init__(self, heats, counts):
        self._heats, self.counts = heats, counts

    def micros(self, key, less=None, clock="process"):
        return median(self._each(key, less, clock))

    def ratio(self, key, other, less=None, scale=1):
        """The median over the heats, and the same as text, with the lowest and the highest."""
        pairs = zip(self._each(key, less), self._each(other, less), strict=True)
        ratios = [scale * first / second if second > 0 else math.inf for first, second in pairs]
        return median(ratios), f"{median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"

    def _each(self, key, less, clock="process"):
        return [heat[key][clock] - (heat[less][clock] if less else 0) for heat in self._heats]


class Contest(NamedTuple):
    environments: Path
    heats: int  # Each has new processes, since two of the same program differ in speed.
    rounds: int

    def hold(self, family, entries):
        heats, counts = [], {}
        with Receiver() as receiver:
            for _ in range(self.heats):
                heats.append(self._heat(family, entries, receiver, counts))
            receiver.shutdown()
        return Results(heats, counts)

    def _heat(self, family, entries, receiver, counts):
        batches = defaultdict(list)
        with ExitStack() as running:
            remotes = {
                name: running.enter_context(Remote(self.environments, name, family, receiver.url))
                for name in dict.fromkeys(entry.contestant for entry in entries.values())
            }
            for round in range(self.rounds + 1):  # The first warms up, and is checked.
                for key, (name, workload, runs, arguments) in entries.items():
                    receiver.bodies.clear()
                    batch = remotes[name].measure(workload, runs, **arguments)
                    if round:
                        batches[key].append(batch)
                    else:
                        found = receiver.counts(name)
                        counts[key] = found | {n: found[n] / runs for n in ("spans", "tokens")}
        return {
            key: {clock: min(batch[clock] for batch in each) for clock in ("process", "thread")}
            for key, each in batches.items()
        }
