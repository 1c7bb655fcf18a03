"""The soak's agent, with a tenth of its runs cancelled and a tenth failing.

Each run is for one of many tenants, calls OpenAI's SDK once, and runs one tool on a thread.
"""

import asyncio
import itertools
import json
import sys
import time
from contextlib import suppress

import agent_otel as ao
import httpx2
import openai
import psutil

from benchmarks.clients import completion
from benchmarks.own_loop import INPUT_TOKENS, MESSAGES, MODEL, MODEL_CALLS, OUTPUT_TOKENS

AT_A_TIME = 1_000
TENANTS = 10_000

_ids = itertools.count()
_transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=completion(next(_ids))))
client = openai.AsyncOpenAI(api_key="unused", http_client=httpx2.AsyncClient(transport=_transport))


@ao.tool
def look_up(order):
    return "shipped"


async def run(number):
    """Makes all eight operations; it is in the last that it fails or is cancelled."""
    scope = ao.using(tenant=number % TENANTS, session_id=f"session-{number}")
    async with scope, ao.Run("support", MESSAGES):
        await client.chat.completions.create(model=MODEL, messages=MESSAGES)
        for turn in range(1, MODEL_CALLS):
            await asyncio.to_thread(look_up, 7) if turn == 1 else look_up(7)
            async with ao.ModelCall(MODEL, "openai", MESSAGES) as call:
                # With the SDK's own counts, this would be taken for a report of that request.
                call.usage = ao.Usage(INPUT_TOKENS, OUTPUT_TOKENS + turn)
                if turn == MODEL_CALLS - 1 and number % 10 == 0:
                    asyncio.current_task().cancel()
                await asyncio.sleep(0)
                if turn == MODEL_CALLS - 1 and number % 10 == 1:
                    raise TimeoutError


async def quietly(number):
    with suppress(TimeoutError, asyncio.CancelledError):
        await run(number)


async def flat_out(runs):
    """Resident megabytes after each thousand runs."""
    resident = []
    for first in range(0, runs, AT_A_TIME):
        await asyncio.gather(*map(quietly, range(first, first + AT_A_TIME)))
        resident.append(psutil.Process().memory_info().rss / 1e6)
    return resident


async def steadily(runs, per_second):
    began = time.monotonic()
    for number in range(runs):
        await asyncio.sleep(began + number / per_second - time.monotonic())
        await asyncio.create_task(quietly(number))
    return []


def main(service, runs, per_second):
    telemetry = ao.setup(service_name=service, labels=["tenant"])
    began, cpu_before = time.monotonic(), time.process_time()
    resident = asyncio.run(steadily(runs, per_second) if per_second else flat_out(runs))
    seconds = time.monotonic() - began
    telemetry.shutdown(120)
    cpu = time.process_time() - cpu_before
    print(json.dumps({"resident": resident, "seconds": seconds, "cpu": cpu}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
