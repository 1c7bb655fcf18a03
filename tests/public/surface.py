"""Lists every name that programs, queries and alert routes may rely on, one to a line.

After adding one: python -m tests.public.surface > tests/public/surface.txt
"""

import inspect
import re
from pathlib import Path

import click
import yaml

import agent_otel
from agent_otel import kit, policies, reference, testing
from agent_otel.cli import main
from agent_otel.telemetry.catalog import METRICS
from agent_otel.telemetry.handle import Telemetry

ROOT = Path(__file__).parents[2]
RULES = ROOT / "alerts" / "rules.yml"


def signature(fn):
    """Names, kinds and defaults. Annotations may change freely."""
    plain = (str, int, float, bool, type(None))
    parameters = [
        p.replace(
            annotation=p.empty,
            default=p.default if p.default is p.empty or isinstance(p.default, plain) else ...,
        )
        for p in inspect.signature(fn).parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def members(path, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("agent_otel")]
    for name in sorted({name for base in ours for name in vars(base) if name[0] != "_"}):
        member = getattr(kind, name)
        yield f"{path}.{name}{signature(member) if inspect.isfunction(member) else ''}"


def python_names():
    for module in (agent_otel, policies, testing, reference):
        for name in sorted(module.__all__):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            is_defined_here = inspect.isfunction(getattr(value, "__init__", None))
            has_signature = inspect.isfunction(value) or (
                inspect.isclass(value) and is_defined_here
            )
            yield path + (signature(value) if has_signature else "")
            if inspect.isclass(value):
                yield from members(path, value)
    yield from (f"{kit.__name__}.{name}" for name in sorted(kit.__all__))
    yield from members("agent_otel.setup()", Telemetry)


def commands():
    context = click.Context(main)
    for name in main.list_commands(context):
        for parameter in main.get_command(context, name).params:
            for spelling in parameter.opts:
                yield f"agent-otel {name} {spelling}"


def metrics():
    for metric in METRICS:
        yield f"metric {metric.prometheus_name} {metric.kind} {metric.name}"
        for label in metric.prometheus_labels:
            yield f"metric {metric.prometheus_name} label {label}"


def alerts():
    rules = [
        rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
    ]
    names = set()
    for rule in rules:
        if name := rule.get("alert"):
            names |= {f"alert {name}", *(f"alert {name} label {key}" for key in rule["labels"])}
    return sorted(names)


def variables():
    settings = (ROOT / "agent_otel/telemetry/settings.py").read_text()
    everything = "".join(path.read_text() for path in (ROOT / "agent_otel").rglob("*.py"))
    names = re.findall(r'"(OTEL_\w+)"', settings) + re.findall(r'"(AGENT_OTEL_\w+)"', everything)
    return sorted({f"variable {name}" for name in names})


def attributes():
    """And events, from the page that tests/telemetry/test_docs.py holds to the code."""
    described = re.findall(r"`(agent_otel\.[a-z_.]+)`", (ROOT / "docs/signals.md").read_text())
    return sorted(f"signal {name}" for name in set(described) - {metric.name for metric in METRICS})


def surface():
    return [*python_names(), *commands(), *variables(), *attributes(), *metrics(), *alerts()]


if __name__ == "__main__":
    print("\n".join(surface()))
