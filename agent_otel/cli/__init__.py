"""The `agent-otel` command."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import click

from ..core.internal import ConfigError

# Each is defined by the module of the same name, imported only when asked for.
_COMMANDS = ("demo", "doctor", "run", "stack")


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f".{cmd_name}", __name__), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConfigError as error:
            raise _BadInput(" ".join(str(error).split())) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agent-otel", prog_name="agent-otel")
def main() -> None:
    """OpenTelemetry traces, Prometheus alerts and steering hooks for AI agents."""
