"""Every metric, declared once. The recorders, the docs and the dashboard checks read this."""

from dataclasses import dataclass
from typing import Literal

SCOPE = "agent_otel"
VERSION = "0.1.0"
SCHEMA_URL = "https://opentelemetry.io/schemas/semconv-genai-dev/0.1.0-dev"

# The value shared by everything past a label's cap, and by errors that have no class.
OTHER = "_OTHER"

AGENT = "gen_ai.agent.name"
OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
RESPONSE_MODEL = "gen_ai.response.model"
MODALITY = "gen_ai.token.modality"
TOOL = "gen_ai.tool.name"
DATA_SOURCE = "gen_ai.data_source.id"
ERROR_TYPE = "error.type"
OUTCOME = "outcome"
REJECTED_BY = "rejected_by"
STOPPED_BY = "stopped_by"
HOOK = "hook"
SCORE = "gen_ai.evaluation.name"
TRACE_ID = "trace_id"
SIGNAL = "signal"
LIMIT = "limit"

# Labels whose few values we choose ourselves. They are never capped.
CLOSED_LABELS = frozenset({OPERATION, MODALITY, OUTCOME, SIGNAL, LIMIT})

Kind = Literal["counter", "gauge", "histogram"]


@dataclass(frozen=True, eq=False)
class Metric:
    """One metric. `name` and `labels` are as OTLP spells them; the agent label comes first."""

    name: str
    kind: Kind
    unit: str
    labels: tuple[str, ...]
    help: str
    buckets: tuple[float, ...] = ()

    @property
    def prometheus_name(self) -> str:
        """The name in a scrape, and after the Collector or Prometheus translates OTLP."""
        unit = "_seconds" if self.unit == "s" else ""
        total = "_total" if self.kind == "counter" else ""
        return self.name.replace(".", "_") + unit + total

    @property
    def prometheus_labels(self) -> tuple[str, ...]:
        return tuple(label.replace(".", "_") for label in self.labels)

    def attributes(self, values: tuple[str, ...], more: tuple[str, ...] = ()) -> dict[str, str]:
        """Label values by name, ours and then the user's. Empty ones go, except the agent's."""
        pairs = zip((*self.labels, *more), values, strict=False)
        return {label: value for label, value in pairs if value or label == AGENT}


METRICS: list[Metric] = []


def _declare(
    name: str,
    kind: Kind,
    unit: str,
    labels: tuple[str, ...],
    help: str,
    buckets: tuple[float, ...] = (),
) -> Metric:
    METRICS.append(Metric(name, kind, unit, (AGENT, *labels), help, buckets))
    return METRICS[-1]


_CALL_SECONDS = tuple(0.01 * 2**n for n in range(14))
_RUN_SECONDS = (*(0.1 * 2**n for n in range(13)), 900, 1800, 3600, 7200, 14400, 43200, 86400)
_CALLS = tuple(2**n for n in range(8))
_TOKENS = tuple(4**n for n in range(14))
_MODEL = (OPERATION, PROVIDER, REQUEST_MODEL, RESPONSE_MODEL)

RUN_DURATION = _declare(
    "gen_ai.invoke_agent.duration",
    "histogram",
    "s",
    (OPERATION, ERROR_TYPE),
    "Duration of a run, less time spent waiting for a person.",
    _RUN_SECONDS,
)
RUN_MODEL_CALLS = _declare(
    "gen_ai.invoke_agent.inference_calls",
    "histogram",
    "{inference_call}",
    (OPERATION,),
    "Model calls made by a run, not counting those of its sub-agents.",
    _CALLS,
)
RUN_TOOL_CALLS = _declare(
    "gen_ai.invoke_agent.tool_calls",
    "histogram",
    "{tool_call}",
    (OPERATION,),
    "Tool calls made by a run, not counting those of its sub-agents.",
    _CALLS,
)
TOOL_DURATION = _declare(
    "gen_ai.execute_tool.duration",
    "histogram",
    "s",
    (TOOL, ERROR_TYPE),
    "Duration of a tool call. Rejected, paused and never-executed calls are left out.",
    _CALL_SECONDS,
)
MODEL_DURATION = _declare(
    "gen_ai.client.inference.duration",
    "histogram",
    "s",
    (*_MODEL, ERROR_TYPE),
    "Duration of a model call.",
    _CALL_SECONDS,
)
TIME_TO_FIRST_CHUNK = _declare(
    "gen_ai.client.inference.time_to_first_chunk",
    "histogram",
    "s",
    _MODEL,
    "Time until a streamed model call gave its first chunk.",
    _CALL_SECONDS,
)
TIME_PER_CHUNK = _declare(
    "gen_ai.client.inference.time_per_output_chunk",
    "histogram",
    "s",
    _MODEL,
    "Time between one chunk of a streamed model call and the next.",
    _CALL_SECONDS,
)
CALL_INPUT_TOKENS = _declare(
    "gen_ai.client.inference.operation.input_tokens",
    "histogram",
    "{token}",
    (*_MODEL, ERROR_TYPE),
    "Input tokens of one model call, for percentiles.",
    _TOKENS,
)
CALL_OUTPUT_TOKENS = _declare(
    "gen_ai.client.inference.operation.output_tokens",
    "histogram",
    "{token}",
    (*_MODEL, ERROR_TYPE),
    "Output tokens of one model call, for percentiles.",
    _TOKENS,
)
INPUT_TOKENS = _declare(
    "gen_ai.client.inference.usage.input_tokens",
    "counter",
    "{token}",
    (*_MODEL, MODALITY),
    "Input tokens, with cache reads and writes, and those of embeddings.",
)
OUTPUT_TOKENS = _declare(
    "gen_ai.client.inference.usage.output_tokens",
    "counter",
    "{token}",
    (*_MODEL, MODALITY),
    "Output tokens, reasoning included.",
)
CACHE_READ_TOKENS = _declare(
    "gen_ai.client.inference.usage.cache_read.input_tokens",
    "counter",
    "{token}",
    (*_MODEL, MODALITY),
    "The part of the input tokens that was read from the provider's cache.",
)
CACHE_WRITE_TOKENS = _declare(
    "gen_ai.client.inference.usage.cache_write.input_tokens",
    "counter",
    "{token}",
    (*_MODEL, MODALITY),
    "The part of the input tokens that was written to the provider's cache.",
)
REASONING_TOKENS = _declare(
    "gen_ai.client.inference.usage.reasoning.output_tokens",
    "counter",
    "{token}",
    _MODEL,
    "The part of the output tokens that was spent on reasoning.",
)
EMBEDDINGS_DURATION = _declare(
    "gen_ai.client.embeddings.duration",
    "histogram",
    "s",
    (*_MODEL, ERROR_TYPE),
    "Duration of a request for embeddings.",
    _CALL_SECONDS,
)
EMBEDDINGS_INPUT_TOKENS = _declare(
    "gen_ai.client.embeddings.operation.input_tokens",
    "histogram",
    "{token}",
    (*_MODEL, ERROR_TYPE),
    "Input tokens of one request for embeddings, for percentiles.",
    _TOKENS,
)
RETRIEVAL_DURATION = _declare(
    "gen_ai.retrieval.duration",
    "histogram",
    "s",
    (OPERATION, DATA_SOURCE, ERROR_TYPE),
    "Duration of a search of a data source.",
    _CALL_SECONDS,
)
RUNS = _declare(
    "agent_otel.runs",
    "counter",
    "{run}",
    (OUTCOME,),
    "Runs that ended. A sub-agent's runs count under its own name.",
)
RUN_STOPS = _declare(
    "agent_otel.run.stops",
    "counter",
    "{run}",
    (STOPPED_BY,),
    "Runs that a budget, a hook or the framework's own limit stopped.",
)
TOOL_FAILURES = _declare(
    "agent_otel.tool.failures",
    "counter",
    "{tool_call}",
    (TOOL, ERROR_TYPE),
    "Tool calls that ended in an error.",
)
TOOL_REJECTIONS = _declare(
    "agent_otel.tool.rejections",
    "counter",
    "{tool_call}",
    (TOOL, REJECTED_BY),
    "Tool calls that a hook or a person rejected.",
)
PLANS = _declare("agent_otel.plans", "counter", "{plan}", (), "Plans, whatever their outcome.")
PLAN_REJECTIONS = _declare(
    "agent_otel.plan.rejections",
    "counter",
    "{plan}",
    (REJECTED_BY,),
    "Plans that a critic, a hook or a person rejected.",
)
COST = _declare(
    "agent_otel.cost.usd",
    "counter",
    "{USD}",
    (PROVIDER, REQUEST_MODEL),
    "Cost of model calls and embeddings in US dollars.",
)
UNPRICED_CALLS = _declare(
    "agent_otel.unpriced.calls",
    "counter",
    "{inference_call}",
    (PROVIDER, REQUEST_MODEL),
    "Model calls missing from the cost, because their price or their usage is unknown.",
)
MODEL_RETRIES = _declare(
    "agent_otel.model.retries",
    "counter",
    "{request}",
    (PROVIDER, REQUEST_MODEL, ERROR_TYPE),
    "Requests that a provider's SDK sent again by itself, by the HTTP status or the error.",
)
RUNS_ACTIVE = _declare("agent_otel.runs.active", "gauge", "{run}", (), "Runs that are open now.")
RUN_STALLED = _declare(
    "agent_otel.run.stalled",
    "gauge",
    "s",
    (),
    "Longest silence of an open run, or of a call that no run covers. Waits for people are none.",
)
RUN_CALLS_MAX = _declare(
    "agent_otel.run.calls.max",
    "gauge",
    "{call}",
    (),
    "Most model and tool calls that an open run has made.",
)
STALLED_CALL = _declare(
    "agent_otel.stalled.call",
    "gauge",
    "s",
    (OPERATION, TOOL, REQUEST_MODEL, TRACE_ID),
    "Silence of each of an agent's three longest-stuck calls; 0 once it is over.",
)
LOOPING_RUN = _declare(
    "agent_otel.looping_run.calls",
    "gauge",
    "{call}",
    (TOOL, TRACE_ID),
    "Calls of the open run that has made most, from 20 on, by its most used tool; 0 once over.",
)
SCORES = _declare("agent_otel.scores", "counter", "{score}", (SCORE,), "Scores that were given.")
SCORE_POSITIVE = _declare(
    "agent_otel.score.positive", "counter", "{point}", (SCORE,), "Sum of the scores above 0."
)
SCORE_NEGATIVE = _declare(
    "agent_otel.score.negative",
    "counter",
    "{point}",
    (SCORE,),
    "Sum of the scores below 0, without the sign, since a counter cannot fall.",
)
START_TIME = _declare(
    "agent_otel.start.time",
    "gauge",
    "s",
    (),
    "Unix time at which this process began counting for the agent.",
)
HOOK_ERRORS = _declare("agent_otel.hook.errors", "counter", "{error}", (HOOK,), "Hook crashes.")
TELEMETRY_DROPPED = _declare(
    "agent_otel.telemetry.dropped",
    "counter",
    "{item}",
    (SIGNAL,),
    "Spans, log records and metric exports that were not delivered.",
)
LIMIT_HITS = _declare(
    "agent_otel.limit.hits",
    "counter",
    "{hit}",
    (LIMIT,),
    "Times that a value was cut or folded because it passed one of our limits.",
)

# These also get the labels that `setup(labels=)` names.
WITH_USER_LABELS = frozenset(
    {RUNS, TOOL_FAILURES, COST, UNPRICED_CALLS, INPUT_TOKENS, OUTPUT_TOKENS}
    | {CACHE_READ_TOKENS, CACHE_WRITE_TOKENS, REASONING_TOKENS}
)
# These have new series all the time.
WITH_TRACE_IDS = frozenset({STALLED_CALL, LOOPING_RUN})
ENVIRONMENT = "deployment.environment.name"


def prometheus_label(name: str) -> str:
    return name.replace(".", "_").replace("-", "_")
