"""One contestant in its own process: times a batch of runs whenever it is asked on stdin."""

import gc
import json
import sys
import time
from functools import partial
from importlib import import_module

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from benchmarks import clients, frameworks, own_loop

RIVALS = {
    "official": (
        "opentelemetry.instrumentation.genai.langchain:LangChainInstrumentor",
        "opentelemetry.instrumentation.genai.openai_agents:OpenAIAgentsInstrumentor",
    ),
    "openinference": (
        "openinference.instrumentation.langchain:LangChainInstrumentor",
        "openinference.instrumentation.openai_agents:OpenAIAgentsInstrumentor",
    ),
    "openllmetry": (
        "opentelemetry.instrumentation.langchain:LangchainInstrumentor",
        "opentelemetry.instrumentation.openai_agents:OpenAIAgentsInstrumentor",
    ),
}
_TOKEN_KEYS = ("gen_ai.usage.input_tokens", "llm.token_count.prompt")


class Tally(SpanExporter):
    """Exports nothing. Counts spans, and tokens when asked, to show that the work was done."""

    spans = tokens = 0
    count_tokens = False

    def export(self, spans):
        self.spans += len(spans)
        if self.count_tokens:
            self.tokens += sum(s.attributes.get(key, 0) for s in spans for key in _TOKEN_KEYS)
        return SpanExportResult.SUCCESS


class Contestant:
    def __init__(self, name, family):
        self.tally, self.reader = Tally(), InMemoryMetricReader()
        self.tracers, self.meters = TracerProvider(), MeterProvider([self.reader])
        self.tracers.add_span_processor(BatchSpanProcessor(self.tally, max_queue_size=100_000))
        self.collectors = [self.tracers.force_flush, self.reader.get_metrics_data]
        families = {"own": self.own_loop, "frameworks": self.frameworks, "clients": self.clients}
        self.workloads = families[family](name)

    def own_loop(self, name):
        workloads = {"bare spans": own_loop.bare_spans(self.tracers)}
        if name == "official":
            return workloads | {"run": own_loop.util_genai(self.tracers, self.meters)}
        if name != "no-hooks":
            self.set_up_agent_otel(name)
        return workloads | {"run": own_loop.agent_otel(), "tool calls": self.long_run}

    def frameworks(self, name):
        frameworks.silence_openai_uploads()
        instrument = self.set_up_agent_otel(name) if name == "agent-otel" else lambda agent: agent
        for path in RIVALS.get(name, ()):
            module, instrumentor = path.split(":")
            getattr(import_module(module), instrumentor)().instrument(
                tracer_provider=self.tracers, meter_provider=self.meters
            )
        sync, asynchronous = frameworks.langchain(instrument)
        return {
            "LangChain, sync": sync,
            "LangChain, async": asynchronous,
            "OpenAI Agents SDK": frameworks.openai_agents(instrument),
        }

    def clients(self, name):
        return clients.idle_requests(name == "agent-otel" and partial(self.set_up_agent_otel, name))

    def set_up_agent_otel(self, name):
        import agent_otel as ao
        import prometheus_client

        options = {"meter_provider": self.meters}
        if name == "scrape":
            options = {"registry": prometheus_client.CollectorRegistry()}
            self.collectors.append(lambda: prometheus_client.generate_latest(options["registry"]))
        ao.setup(tracer_provider=self.tracers, **options)
        return ao.instrument

    def long_run(self, calls=1):
        import agent_otel as ao

        with ao.Run("long"):
            for _ in range(calls):
                with ao.Step(), ao.ToolCall("look_up", {"order": 7}):
                    pass

    def collect(self):
        """Timed, so that work put off until now is not free; its fixed cost is taken off."""
        for collect in self.collectors:
            collect()

    def measure(self, workload, runs, count_tokens=False, **arguments):
        run = self.workloads[workload]
        self.tally.spans = self.tally.tokens = 0
        self.tally.count_tokens = count_tokens
        # Garbage is collected as usual, but the imported modules are not scanned again each time.
        gc.collect()
        gc.freeze()
        began = time.process_time()
        for _ in range(runs):
            run(**arguments)
        self.collect()
        ended = time.process_time()
        self.collect()
        idle_collection = time.process_time() - ended
        return {
            "micros": (ended - began - idle_collection) / runs * 1e6,
            "spans": self.tally.spans / runs,
            "tokens": self.tally.tokens / runs,
        }


def main():
    answers, sys.stdout = sys.stdout, sys.stderr
    contestant = Contestant(*sys.argv[1:])
    for request in sys.stdin:
        print(json.dumps(contestant.measure(**json.loads(request))), file=answers, flush=True)


if __name__ == "__main__":
    main()
