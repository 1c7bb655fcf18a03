// An agent on Vercel's AI SDK, with nothing of ours: node typescript_agent.mjs MODEL_URL PROMPT...
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { OpenTelemetry } from "@ai-sdk/otel";
import { metrics } from "@opentelemetry/api";
import { OTLPMetricExporter } from "@opentelemetry/exporter-metrics-otlp-proto";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { defaultResource, detectResources, envDetector } from "@opentelemetry/resources";
import { MeterProvider, PeriodicExportingMetricReader } from "@opentelemetry/sdk-metrics";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { ToolLoopAgent, jsonSchema, registerTelemetry, tool } from "ai";

const [baseURL, ...prompts] = process.argv.slice(2);

const resource = defaultResource().merge(detectResources({ detectors: [envDetector] }));
const spanProcessors = [new BatchSpanProcessor(new OTLPTraceExporter())];
const tracing = new NodeTracerProvider({ resource, spanProcessors });
tracing.register();
// With a meter provider the SDK reports its model calls' durations too, under the name that we use.
const readers = [new PeriodicExportingMetricReader({ exporter: new OTLPMetricExporter() })];
const metering = new MeterProvider({ resource, readers });
metrics.setGlobalMeterProvider(metering);
registerTelemetry(new OpenTelemetry());

const search = tool({
  inputSchema: jsonSchema({ type: "object", properties: { fails: { type: "boolean" } } }),
  execute: async ({ fails }) => {
    if (fails) throw new RangeError("the search failed");
    return "found";
  },
});
const agent = new ToolLoopAgent({
  model: createOpenAICompatible({ name: "openai", baseURL, includeUsage: true })("gpt-4o-mini"),
  tools: { search },
  maxRetries: 0,
  telemetry: { functionId: "support" },
});

for (const [index, prompt] of prompts.entries()) {
  try {
    if (index % 2) await (await agent.stream({ prompt })).text;
    else await agent.generate({ prompt });
  } catch (error) {
    console.log(error.name);
  }
}
await tracing.shutdown();
await metering.shutdown();
