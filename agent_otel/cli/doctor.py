"""`agent-otel doctor`: finds out why telemetry does not arrive."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from logging.handlers import BufferingHandler

import click

from ..adapters import skipping
from ..telemetry import settings
from ..telemetry.export import destination
from ..telemetry.privacy import sanitise
from . import checks, coverage, probes
from .checks import Finding

_COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


@click.command()
@click.option("--jaeger", metavar="URL", help="Follow the probe trace to this Jaeger.")
@click.option("--prometheus", metavar="URL", help="Follow the probe metric to this Prometheus.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=45,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the probes to show up there.",
)
def doctor(jaeger: str | None, prometheus: str | None, timeout: float) -> None:
    """Check the settings and the way to your back end.

    Run it with the same environment variables as your agent. It exits 0 only if all that it checked
    works.
    """
    # The SDK's own messages repeat our findings, and can quote secrets.
    logging.getLogger("opentelemetry").addHandler(logging.NullHandler())
    warned = BufferingHandler(capacity=1000)
    logging.getLogger("agent_otel").addHandler(warned)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")

    jaeger = jaeger and probes.server_url("--jaeger", jaeger)
    prometheus = prometheus and probes.server_url("--prometheus", prometheus)
    options, skipped = settings.resolve(), skipping.from_environment()
    signals = [s for s in destination.SIGNALS if s != "metrics" or not options.prometheus_port]
    destinations = {signal: destination.find(signal) for signal in signals}
    notes = (Finding("note", r.getMessage().removeprefix("agent-otel: ")) for r in warned.buffer)
    problems = _report("Settings", chain(checks.of_settings(options, destinations), notes))
    probe = probes.Probe()

    def back_ends() -> Iterator[Finding]:
        if jaeger:
            yield probe.find_in_jaeger(jaeger, timeout)
        if prometheus and options.prometheus_port:
            yield probes.find_scrape_in_prometheus(prometheus, options.prometheus_port, timeout)
        elif prometheus:
            yield probe.find_in_prometheus(prometheus, timeout)

    problems += (
        _report("Libraries", coverage.of_libraries(skipped))
        + _report("Other tracing", checks.of_other_tracing(skipped))
        + _report("Delivery", probe.send(list(filter(None, destinations.values()))))
        + _report("Back ends", back_ends())
    )
    if problems:
        click.echo(f"{problems} problem{'s' * (problems > 1)} found.")
        raise SystemExit(1)
    click.echo("Everything checked works.")


def _report(title: str, findings: Iterable[Finding]) -> int:
    """Print each finding as it comes, and return how many are problems."""
    verdicts: list[str] = []
    for finding in findings:
        if not verdicts:
            click.secho(title, bold=True)
        verdicts.append(finding.verdict)
        mark = click.style(f"{finding.verdict:4}", fg=_COLOURS.get(finding.verdict))
        click.echo(f"  {mark}  {sanitise.line(finding.text)}")
        if finding.fix:
            click.echo(f"        Fix: {sanitise.line(finding.fix)}")
    if verdicts:
        click.echo()
    return verdicts.count("FAIL")
