"""Posts an operation's ending to a chat channel."""

from __future__ import annotations

import html
import re
import urllib.parse
from typing import Final

from ..core.internal import (
    ConfigError,
    Hooks,
    Operation,
    Run,
    Signal,
    Target,
    background,
    diagnostics,
    match,
    outcomes,
    printable,
)
from ._channel import Channel
from ._shared import check_amount, policy, selecting

_FAILED_RUNS: Final = match(Run, outcome=outcomes.FAILED)
_MAX_NAME: Final = 200
_MAX_CONTENT: Final = 1000
# Slack needs angle brackets for these, but other servers that take its format do not.
_BROADCAST: Final = re.compile("@(?=channel|here|everyone|all)", re.IGNORECASE)


@policy
def webhook(
    url: str,
    selector: Target = _FAILED_RUNS,
    *,
    trace_url: str = "http://localhost:16686/trace/{trace_id}",
    include_content: bool = False,
    timeout: float = 5,
    name: str = "webhook",
) -> Hooks:
    """Post a Slack-compatible message, in the background, as each selected operation ends.

    `include_content` adds the error's text or the output. `url` is a secret, and is never logged.
    """
    url = _checked(url)
    check_amount("timeout", timeout, least=0.001)
    if "{trace_id}" not in trace_url:
        raise ConfigError("trace_url needs a {trace_id} in it")
    channel = Channel(url, timeout, name)
    hooks = Hooks()

    @hooks.on_end(selecting(selector, Run), name=name)
    def send(op: Operation) -> None:
        if background.has_room(name, op):
            channel.post(_message(op, trace_url, include_content), op)

    return hooks


def _checked(url: str) -> str:
    url = url.strip() if isinstance(url, str) else ""
    try:
        parts = urllib.parse.urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or re.search(r"\s", url):
        raise ConfigError("the webhook's URL must start with http:// or https://, and name a host")
    return url


def _message(op: Operation, trace_url: str, include_content: bool) -> str:
    subject = f"{type(op).__name__} {_as_text(op.name, _MAX_NAME)}"
    if op.run is not None and op.run is not op:
        subject += f" of {_as_text(op.run.name, _MAX_NAME)}"
    ending = str(op.outcome)
    if isinstance(op.error, Signal) and op.error.by and op.outcome != outcomes.ERROR:
        ending += f" by {_as_text(op.error.by, _MAX_NAME)}"
    elif isinstance(op.error, BaseException) and op.outcome == outcomes.ERROR:
        ending += f" ({_as_text(type(op.error).__name__, _MAX_NAME)})"
    lines = [f"{subject}: {ending} after {op.duration:.1f} s"]
    if (cost := getattr(op, "cost", None)) is not None:
        lines[0] += f", ${cost:.4f}"
    if include_content and (content := op.text if op.error is None else str(op.error)):
        lines.append(_as_text(diagnostics.redact(content), _MAX_CONTENT))
    if op.trace_id is not None:
        lines.append(html.escape(trace_url.replace("{trace_id}", op.trace_id), quote=False))
    return "\n".join(lines)


def _as_text(value: object, limit: int) -> str:
    escaped = html.escape(printable(str(value), limit=limit), quote=False)
    return _BROADCAST.sub("@\N{ZERO WIDTH SPACE}", escaped)
