"""The doctor's list of the AI libraries installed: each is steered, watched or not seen."""

from __future__ import annotations

from collections.abc import Iterator

from ..adapters import libraries, skipping
from ..adapters.frameworks import all_frameworks
from ..adapters.libraries import Library
from ..core.internal import ConfigError
from ..kit import Framework
from ..telemetry.settings import variable
from .checks import Finding

_TO_STEER = "for guards on its tools, put @agent_otel.tool on their functions"


def of_libraries(skipped: set[Framework]) -> Iterator[Finding]:
    adapted = [f for f in all_frameworks() if (f.version() if f.distribution else f.is_installed())]
    taken = {framework.distribution for framework in adapted}
    others = [library for library in libraries.installed() if library.distribution not in taken]
    if not (adapted or others):
        yield Finding("note", "no AI library that we know is installed; your own loop needs none")
    for framework in adapted:
        yield _of_adapted(framework, skipped)
    for library in others:
        yield _of_other(library, skipping.OTHER_SPANS not in skipped)


def _of_adapted(framework: Framework, skipped: set[Framework]) -> Finding:
    title = f"{framework.title} {framework.version() or ''}".strip()
    if framework in skipped:
        but = "" if skipping.OTHER_SPANS in skipped else ", unless it makes GenAI spans itself"
        return Finding(
            "note",
            f"{title}: not seen{but}, because {skipping.VARIABLE} names it",
            f"remove {framework.name} from {skipping.VARIABLE}",
        )
    try:
        framework.check_version()
    except ConfigError as error:
        return Finding("FAIL", str(error), f"pip install -U {framework.distribution}")
    return Finding("ok", f"{title}: steered")


def _of_other(library: Library, are_spans_watched: bool) -> Finding:
    title, instrumentor = (
        f"{library.title} {library.version()}",
        library.instrumentor_distribution(),
    )
    if not library.is_watched():
        fix = "wrap its requests in agent_otel.ModelCall, or call it through OpenAI's SDK"
        if instrumentor:
            fix = f"pip install {instrumentor}, and call its instrument() as the program starts"
        elif library.is_framework:
            fix = "mark its runs and tools with @agent_otel.agent and @agent_otel.tool"
        but = ", apart from its requests through steered SDKs" if library.is_framework else ""
        return Finding("note", f"{title}: not seen{but}", fix)
    if not are_spans_watched:
        return Finding(
            "note",
            f"{title}: not seen, because {skipping.VARIABLE} names {skipping.OTHER_SPANS.name}",
            f"remove {skipping.OTHER_SPANS.name} from {skipping.VARIABLE}",
        )
    if library.switch and (variable(library.switch) or "").lower() in ("false", "0", "no", "off"):
        return Finding(
            "note", f"{title}: not seen, because {library.switch} is off", f"unset {library.switch}"
        )
    how = library.condition or "by its spans"
    if instrumentor:
        how = f"once the program calls instrument() of {instrumentor}"
    fix = _TO_STEER if library.is_framework else "for guards, wrap its requests in a ModelCall"
    return Finding("note", f"{title}: watched {how}, but not steered", fix)
