"""Writes the tables in docs/frameworks.md from the adapters' declarations.

Run `python -m tests.docs.capability_table` after changing `agent_otel/adapters/frameworks.py`.
"""

import re
from pathlib import Path

from agent_otel.adapters.frameworks import FRAMEWORKS
from agent_otel.adapters.versions import VERSIONS
from agent_otel.kit import Capability

PAGE = Path(__file__).parents[2] / "docs" / "frameworks.md"


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def targets():
    def releases(framework):
        if (versions := VERSIONS.get(framework.name)) is None:
            return ["Not on PyPI", ""]
        tested = ", ".join([*versions.frozen.values(), versions.main.newest])
        return [f"`{versions.main.name}` {versions.main.floor}", tested]

    rows = [[framework.title, framework.targets, *releases(framework)] for framework in FRAMEWORKS]
    return table(["Framework", "Pass to `instrument`", "Oldest version", "Tested on"], rows)


def capabilities():
    rows = [
        [capability.value, *("**no**" if capability in f.impossible else "yes" for f in FRAMEWORKS)]
        for capability in Capability
    ]
    return table(["", *(framework.title for framework in FRAMEWORKS)], rows)


def reasons():
    rows = []
    for framework in FRAMEWORKS:
        by_reason = {}
        for capability, reason in framework.impossible.items():
            by_reason.setdefault(reason, []).append(capability.value)
        rows += [[framework.title, "; ".join(what), why] for why, what in by_reason.items()]
    return table(["Framework", "Cannot", "Because"], rows)


def updated(text):
    for write in (targets, capabilities, reasons):
        start, end = f"<!-- generated: {write.__name__} -->\n", "<!-- end -->\n"
        before, after = re.split(f"{start}.*?{end}", text, flags=re.S)
        text = f"{before}{start}\n{write()}\n{end}{after}"
    return text


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
