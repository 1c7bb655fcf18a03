"""The doctor's checks of settings and installed packages, which need no network."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import date
from importlib import metadata
from typing import Literal, NamedTuple

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.util.re import parse_env_headers
from packaging.utils import canonicalize_name

from .. import pricing
from ..adapters.frameworks import all_frameworks
from ..clients import CLIENTS
from ..kit import Framework, other_spans
from ..telemetry.export.destination import Destination, otlp_variable
from ..telemetry.export.metric_exporter import asks_for_delta
from ..telemetry.export.pipeline import Pipeline
from ..telemetry.privacy.content import Content
from ..telemetry.settings import Settings, sdk_disabled, variable

_DISABLED_INSTRUMENTORS = "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"
_INSTRUMENTORS = re.compile(r"(openinference|opentelemetry)-instrumentation-.+")
# A ratio sampler compares the lower 64 bits with its ratio, so any ratio above 0 keeps this one.
_MOST_SAMPLED_TRACE_ID = 1 << 64
_OLD_PRICES_DAYS = 90


class Finding(NamedTuple):
    verdict: Literal["", "ok", "note", "FAIL"]
    text: str
    fix: str = ""


def of_settings(
    options: Settings, destinations: Mapping[str, Destination | None]
) -> Iterator[Finding]:
    # These are built but never started, to raise the same errors as setup() would.
    Content(options.capture_content, options.redact, print)
    sampler = Pipeline(
        service_name=options.service_name,
        tracer_provider=None,
        meter_provider=None,
        logger_provider=None,
        metrics_by_scrape="metrics" not in destinations,
        follow_global_tracer_provider=False,
        clean_foreign_span=lambda span: span,
        count_dropped=print,
    ).tracer_provider.sampler
    shown: dict[str, object] = {
        "service": options.service_name or Resource.create().attributes["service.name"],
        "traces": "off",
        "metrics": f"scraped from {options.prometheus_host}:{options.prometheus_port}",
        **{signal: found or "off" for signal, found in destinations.items()},
        "sampler": sampler.get_description().removeprefix("ParentBased{root:").split(",")[0],
        "content": ("on, redacted" if options.redact else "on")
        if options.capture_content
        else "off",
        "prices": f"{len(options.prices)} of your own" if options.prices else "built in",
        "counts": "deltas, for the Collector to add up" if asks_for_delta() else "cumulative",
        "labels": ", ".join(options.labels) or "none of your own",
        "label cap": options.label_cap,
    }
    for name, value in shown.items():
        yield Finding("", f"{name:10}{value}")
    for name, text in dict(otlp_variable(signal, "HEADERS") for signal in destinations).items():
        yield from _of_headers(name, text or "")
    yield of_price_list()

    if sdk_disabled():
        yield Finding(
            "FAIL",
            "OTEL_SDK_DISABLED=true switches off all of OpenTelemetry",
            "unset it. If it was meant for CrewAI, set CREWAI_DISABLE_TELEMETRY=true instead",
        )
    elif not destinations["traces"]:
        yield Finding("FAIL", "OTEL_TRACES_EXPORTER=none switches off traces", "unset it")
    if sampler.should_sample(None, _MOST_SAMPLED_TRACE_ID, "run").decision is Decision.DROP:
        yield Finding(
            "FAIL",
            "the sampler keeps no traces",
            "unset OTEL_TRACES_SAMPLER, or raise OTEL_TRACES_SAMPLER_ARG above 0",
        )


def of_price_list() -> Finding:
    listed = f"the price list (genai-prices {metadata.version('genai-prices')})"
    upgrade = "pip install -U genai-prices, or give your own prices"
    if any(metadata.distributions(name="pydantic-ai-slim")):
        upgrade = (
            "give your own prices, or upgrade genai-prices only together with Pydantic AI: "
            "an old Pydantic AI reports 0 tokens with a new genai-prices"
        )
    if (day := pricing.list_date()) is None:
        return Finding("note", f"{listed} has no dates, so its age is unknown", upgrade)
    days = max((date.today() - day).days, 0)
    age = f"{listed} is about {days} day{'s' * (days != 1)} old: its newest entry is of {day}"
    return Finding("note", age, upgrade) if days > _OLD_PRICES_DAYS else Finding("ok", age)


def _of_headers(name: str, text: str) -> Iterator[Finding]:
    entries = [entry for entry in text.split(",") if entry.strip()]
    if headers := parse_env_headers(text, liberal=True):
        yield Finding("", f"{'headers':10}{', '.join(f'{key}=***' for key in headers)}")
    if not all(parse_env_headers(entry, liberal=True) for entry in entries):
        yield Finding("FAIL", f"part of {name} cannot be read", "write it as name=value,name=value")


def of_other_tracing(skipped: set[Framework]) -> Iterator[Finding]:
    if _is_on("OPENAI_AGENTS_DISABLE_TRACING"):
        yield Finding(
            "note",
            "OPENAI_AGENTS_DISABLE_TRACING switches off the OpenAI Agents SDK's own tracing; "
            "agent-otel does not depend on it",
        )
    yield from _of_other_instrumentors(skipped)


def _of_other_instrumentors(skipped: set[Framework]) -> Iterator[Finding]:
    disabled = {name.strip() for name in (variable(_DISABLED_INSTRUMENTORS) or "").split(",")}
    if disabled & {"agent_otel", "*"}:
        yield Finding(
            "note", f"{_DISABLED_INSTRUMENTORS} keeps opentelemetry-instrument from loading us"
        )
    installed = {canonicalize_name(found.name or ""): found for found in metadata.distributions()}
    for name in sorted(name for name in installed if _repeats_an_adapter(name, skipped)):
        names = installed[name].entry_points.select(group="opentelemetry_instrumentor").names
        if not disabled & {*names, name, "*"}:
            yield Finding(
                "FAIL",
                f"{name} is a second instrumentor: with both on, traces show each call twice",
                f"uninstall it, or leave it off and add {min(names, default=name)} to "
                f"{_DISABLED_INSTRUMENTORS}",
            )
    mode = (variable("LANGSMITH_TRACING_MODE") or "").lower()
    if _is_on("LANGSMITH_TRACING") and (
        mode in ("otel", "hybrid") or _is_on("LANGSMITH_OTEL_ENABLED")
    ):
        yield Finding(
            "FAIL",
            "LangSmith exports OpenTelemetry spans too, so model calls are counted twice",
            "unset LANGSMITH_TRACING_MODE and LANGSMITH_OTEL_ENABLED",
        )


def _repeats_an_adapter(distribution: str, skipped: set[Framework]) -> bool:
    """Instrumentors of providers' SDKs do no harm: a request's tokens stay on one span."""
    if not _INSTRUMENTORS.fullmatch(distribution):
        return distribution == "openlit"
    adapted = set(all_frameworks()) - skipped - set(CLIENTS)
    return any(other_spans.is_about(distribution, framework.name) for framework in adapted)


def _is_on(name: str) -> bool:
    return (variable(name) or "").lower() in ("true", "1")
