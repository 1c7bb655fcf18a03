"""Reads what a response's price depends on: tokens, tiers, hosted tools, or a stated cost."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Final, NamedTuple

from ..usage import NO_USAGE, Usage
from . import counts
from .counts import Counts
from .fields import Fields, fields, first, listed, string

_TICKS_PER_DOLLAR: Final = 10**10  # xAI's unit.
_SENT: Final = ("input", "cache_")
_ORDINARY: Final = frozenset(
    {"auto", "default", "global", "not_available", "on_demand", "standard", "unspecified"}
)
# The items in a Responses output that stand for a tool with a fee. The others are only tokens.
_HOSTED: Final = {
    "web_search_call": "web_search",
    "file_search_call": "file_search",
    "x_search_call": "social_search",
    "code_interpreter_call": "code_execution",
    "image_generation_call": "other_tool",
}


class Terms(NamedTuple):
    """What prices one request, besides its `Usage`."""

    # Tokens within the usage that may have a rate of their own, and uses of hosted tools.
    parts: Mapping[str, int] = MappingProxyType({})
    # What is out of the ordinary, such as ("service_tier", "flex").
    conditions: tuple[tuple[str, str], ...] = ()
    dollars: float | None = None  # The provider's own figure.
    origin: str | None = None  # The provider's address.
    # The models that answered and were asked for, where they are not the call's.
    answered: str | None = None
    asked: str | None = None


class Charge(NamedTuple):
    usage: Usage
    terms: Terms


PLAIN: Final = Terms()


class Bill:
    """The billing data read so far from one response or stream."""

    __slots__ = ("_conditions", "_counts", "_dollars", "_iterations", "model", "origin", "usage")

    def __init__(self) -> None:
        self._counts: Counts = {}
        self._conditions: dict[str, str] = {}
        self._dollars: float | None = None
        self._iterations: list[tuple[str | None, str | None, Counts]] = []
        self.model: str | None = None
        self.origin: str | None = None
        self.usage: Usage | None = None

    def read(self, body: Fields) -> None:
        """Read a response, or the response inside a chunk."""
        self.model = string(first(body, "model", "model_version", "modelVersion")) or self.model
        if (tier := body("service_tier")) is not None:
            self._note_condition("service_tier", tier)
        if (output := body("output")) is not None:
            self._read_output(output, body)
        for candidate in listed(body("candidates")):
            self._read_grounding(fields(candidate))
        usage = first(body, "usage", "usage_metadata", "usageMetadata")
        if usage is None and (groq := body("x_groq")) is not None:
            usage = fields(groq)("usage")
        if usage is not None:
            self._read_usage(fields(usage), body)

    def note_part(self, name: str, count: int = 1) -> None:
        """One of `Terms.parts`. A name that no list has a price for makes the call unpriced."""
        counts.note(self._counts, name, count)

    def charges(self) -> list[Charge]:
        """Anthropic bills each iteration as a request, and perhaps of another model."""
        conditions = tuple(self._conditions.items())
        terms = Terms(counts.as_parts(dict(self._counts)), conditions, self._dollars, self.origin)
        if not self._iterations or self._dollars is not None:
            return [Charge(self.usage or NO_USAGE, terms)]
        return [
            Charge(
                counts.as_usage(each, None),
                terms._replace(parts=counts.as_parts(each), answered=model, asked=model),
            )
            for model, each in self._billed_iterations()
        ]

    def _read_usage(self, usage: Fields, body: Fields) -> None:
        counts.read(usage, self._counts)
        tier = first(usage, "service_tier", "serviceTier", "traffic_type", "trafficType")
        self._note_condition("service_tier", tier)
        self._note_condition("speed", usage("speed"))
        self._note_condition("inference_geo", usage("inference_geo"))
        if usage("inputTokens") is not None:
            self._read_bedrock(body)
        elif string(body("provider")) and str(body("id")).startswith("gen-"):
            self.origin = "https://openrouter.ai"  # Even from behind a proxy.
        if (dollars := _own_cost(usage)) is not None:
            self._dollars = max(dollars, self._dollars or 0)
        if iterations := listed(usage("iterations")):
            self._iterations = [_iteration(fields(each)) for each in iterations]
        if self._iterations:
            each = (counts.as_usage(each, None) for _, each in self._billed_iterations())
            self.usage = sum(each, NO_USAGE)
        elif self._counts:
            self.usage = counts.as_usage(self._counts, self.model)

    def _read_bedrock(self, body: Fields) -> None:
        self._note_condition("service_tier", fields(body("serviceTier"))("type"))
        self._note_condition("speed", fields(body("performanceConfig"))("latency"))
        if routed_to := string(fields(fields(body("trace"))("promptRouter"))("invokedModelId")):
            self.model = routed_to.rpartition("/")[2]

    def _note_condition(self, name: str, value: Any) -> None:
        if value is None or (said := string(value)) is None:
            return
        said = said.lower().removeprefix("traffic_type_").removeprefix("on_demand_")  # Vertex's
        if said in _ORDINARY:
            self._conditions.pop(name, None)
        else:
            self._conditions[name] = said

    def _read_output(self, output: Any, body: Fields) -> None:
        uses: dict[str, Any] = {}
        for item in listed(output):
            if tool := _hosted_tool(fields(item)):
                uses[tool] = uses.get(tool, 0) + 1
        billable = fields(fields(body("tool_usage"))("web_search"))("num_requests")
        if billable is not None:
            uses["web_search"] = billable
        if uses.get("web_search") and (self.model or "").startswith("gpt-4"):
            # On models that do not reason, the preview of this tool has a higher, unlisted fee.
            offered = (string(fields(tool)("type")) or "" for tool in listed(body("tools")))
            if any(kind.startswith("web_search_preview") for kind in offered):
                self.note_part("other_tool")
        for name, count in uses.items():
            if count:
                counts.note(self._counts, name, count)

    def _read_grounding(self, candidate: Fields) -> None:
        if (found := first(candidate, "groundingMetadata", "grounding_metadata")) is None:
            return
        grounding = fields(found)
        queries = [
            *listed(first(grounding, "webSearchQueries", "web_search_queries")),
            *listed(first(grounding, "imageSearchQueries", "image_search_queries")),
        ]
        counts.note(self._counts, "web_search", len(set(filter(None, queries))))
        sources = listed(first(grounding, "groundingChunks", "grounding_chunks"))
        is_on_maps = any(fields(source)("maps") is not None for source in sources)
        if is_on_maps or first(grounding, "retrievalQueries", "retrieval_queries"):
            self.note_part("other_tool")

    def _billed_iterations(self) -> list[tuple[str | None, Counts]]:
        """The top-level counts are those of the turns of the model that answered, and no more."""
        top, billed, own = dict(self._counts), [], []
        has_fallen_back = any(kind == "fallback_message" for kind, _, _ in self._iterations)
        for kind, model, each in self._iterations:
            is_turn = kind in ("message", "fallback_message")
            if is_turn and has_fallen_back and not each.get("output"):
                continue  # A model that declines before it has begun is not billed.
            if is_turn and (model in (None, self.model) or not has_fallen_back):
                own.append(each)
            else:
                billed.append((model, each))
        if len(own) > 1:
            # What only the top level reports, such as searches, goes with the last turn.
            rest = {name: n for name, n in top.items() if not any(name in each for each in own)}
            own[-1] = own[-1] | rest
        else:
            if own and billed and "input" in own[0]:
                # A stream began with the counts of its first iteration, before any compaction.
                top = {name: n for name, n in top.items() if not name.startswith(_SENT)}
            for name, count in own[0].items() if own else ():
                counts.note(top, name, count)
            own = [top]
        return [*((None, each) for each in own), *billed]


def _iteration(usage: Fields) -> tuple[str | None, str | None, Counts]:
    found: Counts = {}
    counts.read(usage, found)
    return string(usage("type")), string(usage("model")), found


def _hosted_tool(item: Fields) -> str | None:
    kind = string(item("type")) or ""
    if kind == "shell_call":
        is_hosted = str(fields(item("environment"))("type")).startswith("container")
        return "code_execution" if is_hosted else None
    if kind not in _HOSTED or item("status") == "failed":
        return None
    is_free = kind == "web_search_call" and fields(item("action"))("type") not in (None, "search")
    return None if is_free else _HOSTED[kind]


def _own_cost(usage: Fields) -> float | None:
    if ticks := _amount(usage("cost_in_usd_ticks")):  # In xAI's SDK, an unset one reads as 0.
        return ticks / _TICKS_PER_DOLLAR
    if (cost := usage("cost")) is None:
        return None
    if (dollars := _amount(cost)) is None:
        return _amount(fields(cost)("total_cost"))  # Perplexity's
    if usage("is_byok") is True:  # OpenRouter takes only a fee, and the provider bills the rest.
        upstream = _amount(fields(usage("cost_details"))("upstream_inference_cost"))
        return None if upstream is None else dollars + upstream
    return dollars


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 2**63 else None
