import asyncio
import time


async def until(condition, *, timeout=60, pause=0.01):
    """Wait for `condition()` without blocking the event loop."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        await asyncio.sleep(pause)
