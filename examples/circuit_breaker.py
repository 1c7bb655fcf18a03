"""Stops calling a tool that keeps failing, and tries it again after a rest."""

import time

import agent_otel as ao


class CircuitBreaker:
    def __init__(self, failures, rest):
        self.allowed, self.rest = failures, rest
        self.failures, self.open_until = 0, 0.0

    @ao.hook_method("around", ao.ToolCall, "search", name="circuit_breaker")
    def protect(self, call, proceed):
        if time.monotonic() < self.open_until:
            raise ao.Reject("search is down; use another tool")
        try:
            proceed()
        except Exception:
            self.failures += 1
            if self.failures >= self.allowed:
                self.open_until = time.monotonic() + self.rest
            raise
        self.failures = 0


ao.hooks.add(CircuitBreaker(failures=2, rest=600))


@ao.tool
def search(query):
    raise ConnectionError("no route")


for _ in range(3):
    try:
        search("news")
    except (ConnectionError, ao.Reject) as error:
        print(error)
