"""Writes alerts/rules.yml from template.yml, since Prometheus's rules cannot share any text.

In the template, `@NAME` is a constant and `@name(a; b)` a call, from the modules here.
"""

import re
from pathlib import Path

from stack.rules import links, queries, totals

TEMPLATE = Path(__file__).with_name("template.yml")
_NAMES = vars(queries) | vars(totals) | vars(links)
_CONSTANT = re.compile(r"@([A-Z_]+)")


def render() -> str:
    return "".join(_expand(line) + "\n" for line in TEMPLATE.read_text().splitlines())


def _expand(line: str) -> str:
    indent = line[: len(line) - len(line.lstrip())]
    line = _CONSTANT.sub(lambda found: _NAMES[found[1]], line)
    if call := re.search(r"@([a-z_]+)\(", line):
        end = _closing_bracket(line, call.end())
        arguments = [argument.strip() for argument in line[call.end() : end].split(";")]
        text = _NAMES[call[1]](*(arguments if any(arguments) else ()))
        line = line[: call.start()] + text + line[end + 1 :]
    return line.replace("\n", f"\n{indent}")


def _closing_bracket(line: str, start: int) -> int:
    depth = 1
    for position in range(start, len(line)):
        depth += {"(": 1, ")": -1}.get(line[position], 0)
        if not depth:
            return position
    raise ValueError(f"a bracket is left open in {TEMPLATE.name}: {line}")
