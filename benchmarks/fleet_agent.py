"""The fleet's real process: `wide` makes every series once, and a number makes that many runs."""

import sys
from contextlib import suppress

import agent_otel as ao

USD, TOKENS = 2**-13, 1000  # A power of two, so that sums are exact.
AGENTS, TOOLS, MODELS = 3, 27, 3


def run(agent, tools, models):
    """Each tool is called 20 times, and every other one fails once: too rarely for an alert."""
    with ao.Run(f"agent{agent}"):
        for model in range(models):
            with ao.ModelCall(f"model{model}", "openai") as call:
                call.first_chunk()
                call.usage = ao.Usage(input_tokens=TOKENS, output_tokens=10)
                call.cost = USD
        for tool in range(tools):
            for attempt in range(20):
                with suppress(TimeoutError), ao.ToolCall(f"tool{tool}"):
                    if not attempt and not tool % 2:
                        raise TimeoutError


def totals(agents=1, tools=1, models=1):
    """What those runs should be counted as, by the rules' label `of`."""
    each = {"runs": 1, "run_seconds": 1, "tool_calls": 20 * tools, "tool_seconds": 20 * tools}
    each |= {"tool_failures": len(range(0, tools, 2)), "model_calls": models}
    each |= {"usd": USD * models, "input_tokens": TOKENS * models}
    return {of: agents * amount for of, amount in each.items()}


if __name__ == "__main__":
    telemetry = ao.setup()
    if sys.argv[1] == "wide":
        for number in range(AGENTS):
            run(number, TOOLS, MODELS)
    else:
        for _ in range(int(sys.argv[1])):
            run(0, 1, 1)
            assert telemetry.flush(120)
