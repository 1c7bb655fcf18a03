"""Reads and checks `setup()`'s options, from its arguments or else from the environment."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_otel import pricing
from agent_otel.core.internal import ConfigError, diagnostics
from agent_otel.telemetry import catalog

Redact = Callable[[str], str] | Iterable[str | re.Pattern[str]] | str | re.Pattern[str]
Prices = Mapping[str, Mapping[str, float]]

CONTENT_VARIABLES = (
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",  # its earlier name
)
SIGTERM_VARIABLE = "AGENT_OTEL_HANDLE_SIGTERM"
DEFAULT_PROMETHEUS_PORT = 9464
STALL_SECONDS = 60
MAX_LABELS = 8
# Labels that Prometheus, the Collector and the shipped rules set.
_TAKEN = [
    "agent_otel_merged",
    "alertname",
    "collector",
    "controller_revision_hash",
    "instance",
    "job",
    "kubernetes_pod_name",
    "le",
    "model",
    "of",
    "pod",
    "pod_name",
    "pod_template_hash",
    "quantile",
    "service_name",
    "severity",
    "started",
    "unit",
]
_YES = ("true", "1", "yes", "on")
_NO = ("false", "0", "no", "off")


@dataclass(frozen=True)
class Settings:
    service_name: str | None
    prometheus_port: int | None
    prometheus_host: str
    capture_content: bool
    content_refused: bool  # Switched off explicitly, not just by default.
    capture_errors: bool
    content_as_json: bool
    redact: Redact | None
    prices: Prices | None
    labels: tuple[str, ...]
    label_cap: int
    console: bool
    handle_sigterm: bool
    exit_timeout: float
    stall_seconds: float


def resolve(
    *,
    service_name: str | None = None,
    prometheus_port: int | str | None = None,
    prometheus_host: str | None = None,
    capture_content: bool | str | None = None,
    capture_errors: bool | str | None = None,
    content_as_json: bool | str | None = None,
    redact: Redact | None = None,
    prices: Prices | str | os.PathLike[str] | None = None,
    labels: Iterable[str] | str | None = None,
    label_cap: int | str | None = None,
    console: bool | str | None = None,
    handle_sigterm: bool | str | None = None,
) -> Settings:
    """Check the options and fill in those left as None."""
    port_name, port = _given("prometheus_port", prometheus_port, "OTEL_EXPORTER_PROMETHEUS_PORT")
    if port is None and "prometheus" in exporter_names("metrics"):
        port = DEFAULT_PROMETHEUS_PORT
    host = _text(*_given("prometheus_host", prometheus_host, "OTEL_EXPORTER_PROMETHEUS_HOST"))
    cap = _whole_number(*_given("label_cap", label_cap, "AGENT_OTEL_LABEL_CAP"))
    content = _content_switch(capture_content)
    return Settings(
        service_name=_text(*_given("service_name", service_name, "OTEL_SERVICE_NAME")),
        prometheus_port=_whole_number(port_name, port, at_most=65535),
        prometheus_host=host or "127.0.0.1",
        capture_content=content is True,
        content_refused=content is False,
        capture_errors=switch(
            *_given("capture_errors", capture_errors, "AGENT_OTEL_CAPTURE_ERRORS")
        ),
        content_as_json=switch(
            *_given("content_as_json", content_as_json, "AGENT_OTEL_CONTENT_AS_JSON")
        ),
        redact=_given("redact", redact, "AGENT_OTEL_REDACT")[1],
        prices=_price_table(*_given("prices", prices, "AGENT_OTEL_PRICES")),
        labels=label_names(*_given("labels", labels, "AGENT_OTEL_LABELS")),
        label_cap=cap or 100,
        console=switch(*_given("console", console, "AGENT_OTEL_CONSOLE")),
        handle_sigterm=switch(*_given("handle_sigterm", handle_sigterm, SIGTERM_VARIABLE), True),
        exit_timeout=number_from("AGENT_OTEL_EXIT_TIMEOUT", default=2),
        stall_seconds=number_from("AGENT_OTEL_STALL_SECONDS", default=STALL_SECONDS, least=0.01),
    )


def variable(name: str) -> str | None:
    """An environment variable without the spaces around it. Empty means unset."""
    return os.environ.get(name, "").strip() or None


@contextmanager
def read_by_the_sdk(*names: str) -> Iterator[None]:
    """Trims and lower-cases these variables during the block, as the SDK accepts no other form."""
    typed = {name: os.environ[name] for name in names if name in os.environ}
    untidy = {
        name: text for name, text in typed.items() if not text or text != text.strip().lower()
    }
    for name, text in untidy.items():
        if word := text.strip().lower():
            os.environ[name] = word
        else:
            del os.environ[name]
    try:
        yield
    except ValueError as error:  # The SDK's message names the bad setting.
        raise ConfigError(str(error)) from None
    finally:
        os.environ.update(untidy)


def first_variable(*names: str) -> tuple[str, str | None]:
    """The name and value of the first of these that is set, else the last name and None."""
    name = next((name for name in names if variable(name)), names[-1])
    return name, variable(name)


def number_from(name: str, *, default: float, least: float = 0, below: float = 1e9) -> float:
    text = variable(name)
    try:
        number = default if text is None else float(text)
    except ValueError:
        number = math.nan
    if not least <= number < below:
        raise ConfigError(f"{name} must be a number such as {default:g}, not {text!r}")
    return number


def switch(name: str, value: object, default: bool = False) -> bool:
    word = str(default if value is None else value).strip().lower()
    if word not in _YES + _NO:
        raise ConfigError(f"{name} must be true or false (or 1, 0, yes, no), not {value!r}")
    return word in _YES


def label_names(name: str, value: object) -> tuple[str, ...]:
    """Text is a list with commas or spaces."""
    given = value.replace(",", " ").split() if isinstance(value, str) else value or ()
    if not isinstance(given, Iterable):
        raise ConfigError(f"{name} takes a list of names, not a {type(value).__name__}")
    labels = tuple(dict.fromkeys(str(each).strip() for each in given))
    if len(labels) > MAX_LABELS:
        raise ConfigError(f"{name} takes at most {MAX_LABELS} names, since each multiplies series")
    taken = {*_TAKEN, catalog.prometheus_label(catalog.ENVIRONMENT)}
    taken.update(label for metric in catalog.METRICS for label in metric.prometheus_labels)
    for label in labels:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,63}", label):
            raise ConfigError(f"{name}: {label!r} must be a letter, then letters, digits, _ . or -")
        if (spelt := catalog.prometheus_label(label)) in taken:
            raise ConfigError(f"{name}: the label {spelt!r} is in use already; choose another name")
        taken.add(spelt)
    return labels


def exporter_names(signal: str) -> list[str]:
    names = variable(f"OTEL_{signal.upper()}_EXPORTER") or "otlp"
    return [name.strip() for name in names.lower().split(",")]


def sdk_disabled() -> bool:
    # Only "true" counts, to agree with the SDK, which reads this variable too.
    return (variable("OTEL_SDK_DISABLED") or "").lower() == "true"


def _given(argument: str, value: object, variable_name: str) -> tuple[str, Any]:
    """The name and value of the argument if it was given, else those of the variable."""
    return first_variable(variable_name) if value is None else (argument, value)


def _text(name: str, value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or not value.strip().isprintable():
        raise ConfigError(f"{name} must be one line of text, not {value!r}")
    return value.strip() or None


def _whole_number(name: str, value: object, at_most: int = 1_000_000) -> int | None:
    if value is None:
        return None
    text = str(value).strip()
    if not (text.isdecimal() and 1 <= float(text) <= at_most):
        raise ConfigError(f"{name} must be a whole number from 1 to {at_most}, not {value!r}")
    return int(text)


def _content_switch(argument: object) -> bool | None:
    """Whether to capture content, or None if that is unset or the value is not recognised."""
    if argument is not None:
        return switch("capture_content", argument)
    name, value = first_variable(*CONTENT_VARIABLES)
    if value is None:
        return None
    word = value.lower()
    if word in ("span_only", "span_and_event"):
        return True
    if word not in ("no_content", *_NO):
        # The conventions make every other word, `true` included, mean no content.
        diagnostics.warn(f"{name}={value!r} leaves content off; set SPAN_ONLY to put it on spans")
        return None
    return False


def _price_table(name: str, value: Any) -> Prices | None:
    if not isinstance(value, str | os.PathLike):
        return value  # type: ignore[no-any-return]
    path = os.path.expanduser(value)
    try:
        table: Prices = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
        pricing.parse(table)
    except OSError as error:
        raise ConfigError(f"{name}: cannot read price file {path!r}: {error.strerror}") from None
    except ConfigError as error:
        raise ConfigError(f"{error} (in {path!r})") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{name}: price file {path!r} is not valid JSON: {error}") from None
    return table


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table and table[key] != value:
            raise ConfigError(f"prices: {key!r} is listed twice, with different values")
        table[key] = value
    return table
