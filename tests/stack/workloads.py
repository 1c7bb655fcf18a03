"""Agents whose true totals are known: `python workloads.py NAME`. Each lasts until stdin closes."""

import multiprocessing
import os
import sys
import time
from contextlib import suppress

import agent_otel as ao


def tool_calls(good, bad):
    with ao.Run("support") as run:
        for fails in [True] * bad + [False] * good:
            with suppress(TimeoutError), ao.ToolCall("search"):
                if fails:
                    raise TimeoutError
    return run


def first_burst():
    tool_calls(good=0, bad=12)
    assert telemetry.flush(120)
    print("over", flush=True)


def four_failures():
    """One short of an alert, and then a success for each line of input."""
    tool_calls(good=0, bad=4)
    for _ in sys.stdin:
        one_success()


def one_success():
    tool_calls(good=1, bad=0)


def one_failure():
    tool_calls(good=0, bad=1)


def awkward_names():
    """Failures of the agent and tool in the environment, and one of another agent."""
    for agent in [os.environ["AGENT"]] * 6 + ["bystander"]:
        with ao.Run(agent) as run, suppress(TimeoutError), ao.ToolCall(os.environ["TOOL"]):
            raise TimeoutError
        print(run.trace_id, flush=True)


def outside_any_run():
    for _ in range(6):
        with suppress(TimeoutError), ao.EmbeddingCall("e", "openai"):
            raise TimeoutError


def rarer_signals():
    """What the demo's traffic does not do, for the panels that show it."""
    while True:  # The Collector shows only the exemplars of the latest export.
        with ao.Run("support"):
            with suppress(TimeoutError), ao.Retrieval("articles"):
                raise TimeoutError
            with ao.EmbeddingCall("e", "openai"):
                pass
            with ao.ModelCall("m", "openai"):
                ao.emit("agent_otel.retry", **{"error.type": "429"})
        time.sleep(2)


def one_in_400():
    tool_calls(good=49, bad=1)
    for _ in range(7):
        tool_calls(good=50, bad=0)


def waits_for_a_person():
    with ao.Run("support"), ao.ToolCall("refund") as call, call.waiting():
        sys.stdin.read()


def known_totals():
    """A run of 600 s: 100 model calls of 0.4 s, 2 plans (1 rejected) and 3 tool calls."""
    began = time.time() - 600
    run = ao.Run("support").start(at=began)
    for second in range(100):
        call = ao.ModelCall("m", "openai", parent=run).start(at=began + second)
        call.usage = ao.Usage(input_tokens=1000, output_tokens=10, cache_read_tokens=250)
        call.cost = 0.03125
        call.end(at=began + second + 0.4)
    with ao.Plan(parent=run) as plan:
        plan.reject("no", by="critic")
    with ao.Plan(parent=run):
        pass
    with ao.ToolCall("search", parent=run):
        pass
    with ao.ToolCall("search", parent=run) as call:
        call.fail(TimeoutError())
    with ao.ToolCall("refund", parent=run) as call:
        call.reject("no", by="limit")
    run.end(at=began + 600)


def _runs(count):
    for _ in range(count):
        with ao.Run("support"), ao.ModelCall("m", "openai") as call:
            call.usage = ao.Usage(input_tokens=100)


def eight_workers():
    """The parent does 4 runs before it forks, and worker n does n: 40 in all."""
    _runs(4)
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=_runs, args=(count,)) for count in range(1, 9)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def traces_of_50_spans():
    for _ in range(20):
        print(tool_calls(good=49, bad=0).trace_id)
    assert telemetry.flush(120), "the Collector did not accept everything"


def _chat(prompt_kb, answer_kb=1):
    def message(role, kb):
        return [{"role": role, "content": "word " * 200}] * kb

    with ao.ModelCall("m", "openai", messages=message("user", prompt_kb)) as call:
        call.output = message("assistant", answer_kb)


def long_conversations():
    """27 MB of spans, which is more than Jaeger takes in one request."""
    with ao.Run("support") as run:
        for _ in range(500):
            _chat(50)
    print(run.trace_id)
    assert telemetry.flush(120), "the Collector did not accept everything"


def ever_larger_calls():
    with ao.Run("support") as run:
        _chat(55)
        _chat(80)
        _chat(80, 80)
        with ao.ToolCall("read_file") as call:
            call.output = "é" * 40_000
    print(run.trace_id)


if __name__ == "__main__":
    telemetry = ao.setup()
    globals()[sys.argv[1]]()
    sys.stdin.read()
