"""`agent-otel stack DIR`: writes out the shipped configs, alert rules and dashboards."""

from __future__ import annotations

import os
import re
from pathlib import Path

import click

_COMPOSE = "docker-compose.yml"
_FILES = (
    _COMPOSE,
    "collector-config.yaml",
    "kustomization.yaml",
    "stack/jaeger.yaml",
    "stack/kubernetes/**/*.y*ml",
    "stack/sampling/*.yaml",
    "alerts/*.yml",
    "alerts/*.tmpl",
    "dashboards/*.json",
    "dashboards/provisioning/*/*.yml",
    "docs/runbooks.md",
)
# The compose file's demo service is removed, as it builds from source that is not written out.
_DEMO_SERVICE = re.compile(r"^  demo:\n(    .*\n)+\n", re.MULTILINE)


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def stack(directory: Path) -> None:
    """Write the stack's configs to DIR, for Docker Compose and for Kubernetes.

    A file that differs is never overwritten: the shipped one goes beside it, as NAME.new.
    """
    directory = directory.expanduser()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # The containers run as other users. DIR itself is not mounted, so it may stay private.
        umask = os.umask(0o022)
        try:
            in_place = [_write(directory, name, text) for name, text in _shipped().items()]
        finally:
            os.umask(umask)
    except OSError as error:
        raise click.ClickException(f"cannot write {error.filename}: {error.strerror}") from None
    click.echo(f"The stack is in {directory}. There, run: docker compose up -d")
    if not all(in_place):
        # `up` leaves a running container alone when only a file that it mounts has changed.
        click.echo(
            "To upgrade, first copy your edits into each .new file and rename it over yours. "
            "Afterwards, run: docker compose restart"
        )


def _write(directory: Path, name: str, text: str) -> bool:
    """Returns False if the user's own file was kept."""
    path = directory / name
    if path.exists():
        if path.read_text("utf-8-sig", errors="replace") == text:
            return True
        click.echo(f"Kept your {name}, which differs. Ours is {name}.new.", err=True)
        path = directory / f"{name}.new"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path == directory / name


def _shipped() -> dict[str, str]:
    package = Path(__file__).parent.parent
    in_wheel = package / "_stack"
    root = in_wheel if in_wheel.is_dir() else package.parent
    files = {
        path.relative_to(root).as_posix(): path.read_text("utf-8")
        for pattern in _FILES
        for path in sorted(root.glob(pattern))
    }
    files[_COMPOSE] = _DEMO_SERVICE.sub("", files[_COMPOSE])
    return files
