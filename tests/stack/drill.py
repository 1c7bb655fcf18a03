"""What the person on call does with a page, and what they should find for each incident."""

import linecache
import re
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.stack.clients import get

# What the demo's prompts, arguments, results, local variables and error messages are made of.
CONTENT = re.compile(r"example\.com|parcel")


class Cause(NamedTuple):
    alert: str
    page_says: str
    tags: dict  # of one span, in every trace at the link
    function: str = ""
    statement: str = ""  # how the source line that the trace gives begins


TOOL, MODEL = "gen_ai.tool.name", "gen_ai.request.model"
CAUSES = {
    "tool-failures": Cause(
        "AgentToolFailureRateHigh",
        "check_stock TimeoutError",
        {TOOL: "check_stock", "error.type": "TimeoutError"},
        "query_warehouse",
        "raise TimeoutError",
    ),
    "plan-rejections": Cause(
        "AgentPlanRejectionRateHigh", "critic", {"agent_otel.rejected_by": "critic"}
    ),
    "run-failures": Cause(
        "AgentRunFailureRateHigh",
        "KeyError",
        {"error.type": "KeyError"},
        "address_reply",
        "return headers[",
    ),
    "model-errors": Cause(
        "AgentModelErrorRateHigh",
        "gpt-4o-mini RateLimitError",
        {MODEL: "gpt-4o-mini", "error.type": "RateLimitError"},
        "send_request",
        "raise RateLimitError",
    ),
    "slow-runs": Cause(
        "AgentRunsSlow", "longer than 25.6s", {TOOL: "find_order", "prompt_version": "v7"}
    ),
    "spend": Cause(
        "AgentSpendHigh", "claude-sonnet-4-5", {MODEL: "claude-sonnet-4-5", "tenant": "globex"}
    ),
    "unpriced-spend": Cause(
        "AgentSpendHigh", "in-house-70b", {MODEL: "in-house-70b", "tenant": "globex"}
    ),
    "stalled-run": Cause(
        "AgentRunStalled",
        "stuck in execute_tool check_stock",
        {TOOL: "check_stock", "code.function.name": "query_warehouse"},
        "query_warehouse",
        "self._over.wait()",
    ),
    "looping-run": Cause(
        "AgentRunLooping",
        "most repeated tool is search_articles",
        {TOOL: "search_articles", "gen_ai.conversation.id": "ticket-1"},
    ),
    "hook-errors": Cause(
        "AgentHookErrors", "audit_log", {"exception.type": "OSError"}, "audit_log", "raise OSError"
    ),
    "dropped-telemetry": Cause("AgentTelemetryDropped", "spans", {}),
}


def link(text, name):
    """The address behind a link in a Slack message."""
    (address,) = re.findall(rf"<([^|<> ]+)\|{name}>", text)
    return address.replace("&amp;", "&")


def open_in_jaeger(jaeger, link):
    """The traces at a link. Jaeger's web page passes its query on to this route."""
    address = urlsplit(link)
    assert address.netloc == "localhost:16686"
    route = address.path.replace("/search", "/traces").replace("/trace/", "/traces/")
    found = get(f"{jaeger}/api{route}", **dict(parse_qsl(address.query)))["data"]
    assert found
    return found


def shown_on(span):
    """A span's tags and the fields of its events."""
    fields = [field for event in span["logs"] for field in event["fields"]]
    return {tag["key"]: tag["value"] for tag in [*fields, *span["tags"]]}


def assert_shows(trace, cause):
    wanted = cause.tags | {"gen_ai.agent.name": "support"}
    spans = [tags for tags in map(shown_on, trace["spans"]) if wanted.items() <= tags.items()]
    assert spans
    if cause.function:
        stack = spans[0].get("exception.stacktrace") or spans[0]["code.stacktrace"]
        ((path, line),) = re.findall(rf'File "(.+)", line (\d+), in {cause.function}\b', stack)
        assert linecache.getline(path, int(line)).strip().startswith(cause.statement)
