"""Prints the tables of docs/performance.md."""

import argparse
import os
import platform
from itertools import chain
from pathlib import Path

from benchmarks import fleet, overhead, soak
from benchmarks.contest import Contest

PARTS = {
    "own-loop": overhead.own_loop,
    "frameworks": overhead.frameworks,
    "openai": overhead.openai,
    "budget": overhead.budget,
    "idle-client": overhead.idle_client,
    "import": overhead.importing,
    "long-run": overhead.long_run,
}


def print_table(columns, rows):
    print(f"\n| {' | '.join(columns)} | Met |\n|{'---|' * (len(columns) + 1)}")
    for *cells, met in rows:
        print(f"| {' | '.join(cells)} | {'yes' if met else '**no**'} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environments", type=Path, required=True)
    names = [*PARTS, "soak", "outage", "fleet"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=15, help="batches of each in a heat")
    parser.add_argument("--heats", type=int, default=5, help="times that all start afresh")
    parser.add_argument("--soak-thousands", type=int, default=100, help="thousands of soak runs")
    parser.add_argument("--fleet-processes", type=int, default=1000)
    options = parser.parse_args()

    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"Python {platform.python_version()}, {machine}, load {os.getloadavg()[0]:.1f}.")
    if parts := [part for name, part in PARTS.items() if name in options.only]:
        contest = Contest(options.environments, options.heats, options.rounds)
        rows = chain.from_iterable(part(contest) for part in parts)
        print_table(("Workload", "agent-otel", "Against", "Ratio", "Target"), rows)
    soaks = {
        "soak": soak.soak(options.environments, options.soak_thousands * 1000),
        "outage": soak.outage(options.environments),
    }
    if chosen := [rows for name, rows in soaks.items() if name in options.only]:
        print_table(("Soak", "Result", "Target"), chain(*chosen))
    if "fleet" in options.only:
        print_table(("Load", "Result", "Target"), fleet.fleet(options.fleet_processes))


main()
