"""`agent-otel demo`: run the reference agent, and show what was recorded."""

from __future__ import annotations

import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import agent_otel as ao
from agent_otel.cli.traffic import INCIDENTS, run_traffic
from agent_otel.core.internal import printable
from agent_otel.reference import Model, OpenAIModel, ReferenceAgent, ScriptedModel
from agent_otel.telemetry import catalog
from agent_otel.telemetry.export import destination
from agent_otel.telemetry.settings import variable
from agent_otel.telemetry.setup import running
from agent_otel.telemetry.signals.waterfall import Waterfall, waterfall_hooks

DEFAULT_TASK = "What is marked TODO in this folder?"

_SAMPLE = {
    "README.md": "# Tide tables\n\nPrints the next high tide for a harbour.\n",
    "notes/release.md": (
        "# Release checklist\n\nTODO: test the change to summer time\n"
        "TODO: add the northern harbours\n"
    ),
    "tides.py": "PERIOD_HOURS = 12.42  # TODO: allow for the weather\n",
}
_COUNTERS = (
    catalog.RUNS,
    catalog.RUN_STOPS,
    catalog.PLANS,
    catalog.PLAN_REJECTIONS,
    catalog.TOOL_FAILURES,
    catalog.TOOL_REJECTIONS,
    catalog.INPUT_TOKENS,
    catalog.OUTPUT_TOKENS,
    catalog.COST,
    catalog.UNPRICED_CALLS,
    catalog.HOOK_ERRORS,
)
_LABELS_SHOWN = (catalog.OUTCOME, catalog.TOOL, catalog.REJECTED_BY, catalog.STOPPED_BY)
_MAX_CAUSE = 300
_FLUSH_SECONDS = 10
_UNDELIVERED = "not all of the telemetry was delivered"


@click.command()
@click.argument("task", required=False)
@click.option("--workspace", metavar="DIR", help="The folder to work in. Default: a sample.")
@click.option("--model-url", metavar="URL", help="An OpenAI-compatible endpoint.")
@click.option("--model", metavar="NAME", help="A real model. Default: an offline, scripted one.")
@click.option("--approve", is_flag=True, help="Ask on the terminal before each plan and write.")
@click.option("--max-steps", type=int, metavar="N", help="Stop after this many steps.")
@click.option("--max-tokens", type=int, metavar="N", help="Stop once past this many tokens.")
@click.option("--max-cost", type=float, metavar="USD", help="Stop once past this many dollars.")
@click.option("--max-seconds", type=float, metavar="N", help="Stop once past this many seconds.")
@click.option("--traffic", is_flag=True, help="Send steady, simulated traffic to a Collector.")
@click.option("--incident", metavar="NAME", help=f"Traffic with a fault: {', '.join(INCIDENTS)}.")
@click.option("--seconds", type=float, metavar="N", help="How long traffic lasts. Default: Ctrl-C.")
def demo(traffic: bool, incident: str | None, seconds: float | None, **options: Any) -> None:
    """Run the reference agent on TASK, and print its trace and counters.

    Nothing else needs to be running. With OTEL_EXPORTER_OTLP_ENDPOINT set, it exports them too.
    """
    if traffic or incident is not None:
        _send_traffic(incident, seconds, options)
    elif seconds is not None:
        raise ao.ConfigError("--seconds goes with --traffic or --incident; try --max-seconds")
    else:
        _run_once(**options)


def _send_traffic(incident: str | None, seconds: float | None, others: dict[str, Any]) -> None:
    for name, value in others.items():
        if value is not None and value is not False:
            flag = "TASK" if name == "task" else f"--{name.replace('_', '-')}"
            raise ao.ConfigError(f"{flag} cannot be combined with --traffic or --incident")
    if seconds is not None and not 0 < seconds < 1e9:
        raise ao.ConfigError(f"--seconds must be a number above 0, not {seconds:g}")
    if incident is not None:
        incident = incident.strip().lower().replace("_", "-")
    if incident is None or incident in INCIDENTS:
        until = "until Ctrl-C" if seconds is None else f"for {seconds:g} s"
        _say(f"Sending simulated traffic to {destination.find('traces') or 'nowhere'} {until}.")
    if not run_traffic(incident, seconds):
        raise click.ClickException(_UNDELIVERED)


def _run_once(
    task: str | None,
    workspace: str | None,
    model_url: str | None,
    model: str | None,
    approve: bool,
    **limits: Any,
) -> None:
    if task is not None and not task.strip():
        raise ao.ConfigError("the task is empty")
    chosen = _model(model, model_url)
    waterfalls: list[Waterfall] = []
    hooks = [waterfall_hooks(waterfalls.append), *_policies(approve, limits)]
    with _folder(workspace) as folder:
        agent = ReferenceAgent(
            folder,
            model=chosen,
            hooks=hooks,
            read_only=task is None,
            # With a step budget, keep the agent's own limit higher, so that the budget ends the
            # run.
            **({} if limits["max_steps"] is None else {"max_steps": limits["max_steps"] + 1}),
        )
        is_exporting = _keep_unaddressed_signals_here()
        telemetry = ao.setup(variable("OTEL_SERVICE_NAME") or "agent-otel-demo", console=False)
        task = (task or DEFAULT_TASK).strip()
        _say(f"Task:   {task}", f"Folder: {workspace or 'a temporary sample'}")
        if isinstance(chosen, ScriptedModel):
            _say(
                "Model:  scripted and offline. It searches for the task's words and quotes them.",
                "        Its two mistakes are staged; its delays, tokens and price are made up.",
            )
        else:
            _say(f"Model:  {chosen.name} at {_address(chosen)}")
        failure = _answer(agent, task)

    _say("")
    waterfalls[0].print(sys.stdout)
    _say("", "Counters, summed over the agent and its sub-agent:", *_counters())
    if is_exporting:
        if waterfalls[0].trace_id:
            _say("", f"Trace id: {waterfalls[0].trace_id}")
        if not telemetry.shutdown(_FLUSH_SECONDS):
            failure = failure or click.ClickException(_UNDELIVERED)
    if failure:
        raise failure


def _answer(agent: ReferenceAgent, task: str) -> Exception | None:
    """Prints how the run ended, and returns the exception if it failed. A stop is no failure."""
    try:
        ending = agent.run(task)
    except (ao.Reject, ao.Stop) as decision:
        verb = "Stopped" if isinstance(decision, ao.Stop) else "Rejected"
        ending = f"{verb} by {decision.by}: {decision.reason}"
    except Exception as error:
        if isinstance(agent.model, ScriptedModel):
            raise
        cause = printable(f"{type(error).__name__}: {error.__cause__ or error}")
        cause = cause if len(cause) <= _MAX_CAUSE else f"{cause[:_MAX_CAUSE]} [cut]"
        return ao.ConfigError(f"the model at {_address(agent.model)} did not answer: {cause}")
    _say("", *ending.expandtabs(4).splitlines())
    return None


def _model(name: str | None, url: str | None) -> Model:
    if name is not None:
        return OpenAIModel(name, url)
    if url is not None:
        raise ao.ConfigError("--model-url needs --model, the name of a model that it serves")
    return ScriptedModel()


def _address(model: Model) -> str:
    """The model server's host and port only, as the rest of the URL may hold a password."""
    return f"{model.attributes['server.address']}:{model.attributes['server.port']}"


def _policies(approve: bool, flags: dict[str, Any]) -> Iterator[ao.Hooks]:
    if approve:
        yield ao.policies.approval(ao.match(ao.Plan) | ao.match(ao.ToolCall, "write_file"))
    limits = {flag.removeprefix("max_"): value for flag, value in flags.items()}
    if any(value is not None for value in limits.values()):
        try:
            yield ao.policies.budget(**limits)
        except ao.ConfigError as error:
            raise ao.ConfigError(f"--max-{error}") from None


@contextmanager
def _folder(workspace: str | None) -> Iterator[str]:
    if workspace is not None:
        yield workspace
        return
    with tempfile.TemporaryDirectory(prefix="agent-otel-demo-") as sample:
        for name, text in _SAMPLE.items():
            Path(sample, name).parent.mkdir(exist_ok=True)
            Path(sample, name).write_text(text, encoding="utf-8")
        yield sample


def _keep_unaddressed_signals_here() -> bool:
    """Switches off exporters that would default to localhost. Returns whether any is left."""
    unaddressed = [
        signal
        for signal in map(str.upper, destination.SIGNALS)
        if not variable("OTEL_EXPORTER_OTLP_ENDPOINT")
        and not variable(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")
    ]
    os.environ.update({f"OTEL_{signal}_EXPORTER": "none" for signal in unaddressed})
    return len(unaddressed) < len(destination.SIGNALS)


def _counters() -> Iterator[str]:
    """The counters to print, read from the same store that OTLP and the scrape use."""
    runtime = running()
    assert runtime is not None
    for metric in _COUNTERS:
        totals: dict[str, float] = defaultdict(float)
        for values, amount in runtime.telemetry_hooks.metrics.read(metric):
            labels = ",".join(
                f'{label.replace(".", "_")}="{value}"'
                for label, value in metric.attributes(values).items()
                if label in _LABELS_SHOWN
            )
            totals[metric.prometheus_name + (f"{{{labels}}}" if labels else "")] += amount
        for series, total in sorted(totals.items()):
            if total:
                yield f"  {series} {total:.6f}".rstrip("0").rstrip(".")


def _say(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line, encoding=getattr(sys.stdout, "encoding", None) or "utf-8"))
