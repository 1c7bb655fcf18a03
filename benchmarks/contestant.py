"""One contestant in its own process: times a batch of runs whenever it is asked on stdin."""

import gc
import json
import sys
import time
from importlib import import_module

from benchmarks import clients, frameworks, own_loop

INSTRUMENTORS = {
    "frameworks": {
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
    },
    "openai": {
        "official": ("opentelemetry.instrumentation.genai.openai:OpenAIInstrumentor",),
        "openinference": ("openinference.instrumentation.openai:OpenAIInstrumentor",),
    },
}


class Contestant:
    """`name` is a rival's, "bare" for none, or ours: "agent-otel" or "unsampled"."""

    def __init__(self, name, family):
        self.name, self.is_ours = name, name in ("agent-otel", "unsampled")
        self.flushes, self.providers = [], {}
        if name not in ("agent-otel", "unsampled", "bare"):
            self.set_up_sdk()
        if family == "frameworks":
            frameworks.silence_openai_uploads()
        for path in INSTRUMENTORS.get(family, {}).get(name, ()):
            module, instrumentor = path.split(":")
            getattr(import_module(module), instrumentor)().instrument(**self.providers)
        self.workloads = getattr(self, family)()

    def set_up_agent_otel(self):
        """Returns `instrument`, which does nothing for a contestant that is not us."""
        if not self.is_ours:
            return lambda agent: agent
        import agent_otel as ao

        telemetry = ao.setup()
        self.flushes.append(lambda: telemetry.flush(60) or sys.exit("not all was delivered"))
        return ao.instrument

    def set_up_sdk(self):
        """The SDK's standard pipeline for all three signals."""
        from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
        from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.logs import LoggerProvider
        from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        tracers, loggers = TracerProvider(), LoggerProvider()
        tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=100_000))
        loggers.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
        meters = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())])
        self.providers = {
            "tracer_provider": tracers,
            "meter_provider": meters,
            "logger_provider": loggers,
        }
        self.flushes += [provider.force_flush for provider in self.providers.values()]

    # Each family's workloads, by name

    def own(self):
        if self.name == "official":
            return {"run": own_loop.util_genai(**self.providers)}
        self.set_up_agent_otel()
        return {
            "run": own_loop.agent_otel(),
            "tool calls": own_loop.tool_calls,
            "budgeted calls": own_loop.budgeted_calls(),
        }

    def frameworks(self):
        instrument = self.set_up_agent_otel()
        sync, asynchronous = frameworks.langchain(instrument)
        return {
            "LangChain, sync": sync,
            "LangChain, async": asynchronous,
            "OpenAI Agents SDK": frameworks.openai_agents(instrument),
        }

    def openai(self):
        return clients.requests(self.set_up_agent_otel())

    def idle(self):
        return clients.idle_requests(self.is_ours and self.set_up_agent_otel)

    def flush(self):
        for flush in self.flushes:
            flush()

    def measure(self, workload, runs, **arguments):
        """Microseconds a run: of the whole process, and of the thread that makes the calls."""
        run = self.workloads[workload]
        # Garbage is collected as usual, but the imported modules are not scanned again each time.
        gc.collect()
        gc.freeze()
        began, began_here = time.process_time(), time.thread_time()
        for _ in range(runs):
            run(**arguments)
        here = time.thread_time() - began_here
        self.flush()  # Timed, so that work put off is not free.
        ended = time.process_time()
        self.flush()  # What a flush costs by itself is not part of a run.
        whole = ended - began - (time.process_time() - ended)
        return {"process": whole / runs * 1e6, "thread": here / runs * 1e6}


def main():
    answers, sys.stdout = sys.stdout, sys.stderr
    contestant = Contestant(*sys.argv[1:])
    for request in sys.stdin:
        print(json.dumps(contestant.measure(**json.loads(request))), file=answers, flush=True)


if __name__ == "__main__":
    main()
