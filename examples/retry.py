"""Retries a tool whose connection drops. The attempts are one operation, and one span."""

import asyncio

import agent_otel as ao


# An async wrapper serves sync and async bodies alike.
@ao.hooks.around(ao.ToolCall, "fetch_*")
async def retry(call, proceed):
    for pause in (0.01, 0.02):
        try:
            return await proceed()
        except ConnectionError:
            await asyncio.sleep(pause)
    return await proceed()


attempts = []


@ao.tool
def fetch_weather(city):
    attempts.append(city)
    if len(attempts) < 3:
        raise ConnectionError
    return "sunny"


print(fetch_weather("Lisbon"), "after", len(attempts), "attempts")
