"""Each ready-made policy on the reference agent, and visible under its own name."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import agent_otel as ao
from agent_otel import policies
from tests.reference.scripts import BAD_PLAN, DELEGATE, PLAN, READ, WRITE


def test_approval_is_asked_only_about_plans_that_the_critic_accepts(scripted, seen):
    asked = []

    def ask(plan):
        asked.append(plan.attempt)
        return plan.attempt == 3

    agent = scripted(BAD_PLAN, PLAN, PLAN, "done", hooks=policies.approval(ao.Plan, ask=ask))
    assert (agent.run("task"), asked) == ("done", [2, 3])
    assert seen.metric("agent_otel_plan_rejections_total", rejected_by="approval") == 1


def test_approval_decides_each_write(scripted, folder, seen):
    gate = policies.approval("write_*", ask=lambda call: call.args["path"] == "out.txt")
    other = [("write_file", {"path": "other.txt", "text": ""})]
    scripted(PLAN, WRITE + other, "done", hooks=gate).run("task")
    assert sorted(file.name for file in folder.iterdir()) == ["notes.txt", "out.txt"]
    assert seen.metric("agent_otel_tool_rejections_total", rejected_by="approval") == 1


def test_a_budget_counts_the_sub_agent_and_stops_the_outermost_run(scripted, seen):
    agent = scripted(PLAN, DELEGATE, READ, READ, "alpha", "done", hooks=policies.budget(steps=2))
    with pytest.raises(ao.Stop):
        agent.run("task")
    assert len(agent.model.requests) == 3
    assert [run.outcome for run in seen.find(ao.Run)] == ["stopped", "stopped"]
    assert seen.span("invoke_agent reference").attributes["agent_otel.stopped_by"] == "budget"
    assert seen.metric("agent_otel_tool_failures_total") == 0


def test_a_cost_budget_stops_before_the_next_call(scripted):
    agent = scripted(PLAN, "done", hooks=policies.budget(cost=1e-6))
    with pytest.raises(ao.Stop, match="is spent"):
        agent.run("task")
    assert len(agent.model.requests) == 1


def test_stop_when_keeps_the_output(scripted, seen):
    with pytest.raises(ao.Stop) as stop:
        scripted(PLAN, "enough", hooks=policies.stop_when(lambda step: step.final)).run("task")
    assert stop.value.output == "enough"
    assert seen.metric("agent_otel_run_stops_total", stopped_by="stop_when") == 1


def test_stop_on_repeats_ends_a_loop(scripted, seen):
    with pytest.raises(ao.Stop):
        scripted(PLAN, *[READ] * 5, hooks=policies.stop_on_repeats(2)).run("task")
    assert [call.outcome for call in seen.find(ao.ToolCall)] == ["ok", "ok", "stopped"]
    assert seen.metric("agent_otel_run_stops_total", stopped_by="stop_on_repeats") == 1


def test_a_rate_limit_holds_across_parallel_calls(scripted, seen):
    limit = policies.rate_limit(ao.ToolCall, 2, 3600, max_wait=0)
    assert scripted(PLAN, READ * 3, "done", hooks=limit).run("task") == "done"
    assert sorted(call.outcome for call in seen.find(ao.ToolCall)) == ["ok", "ok", "rejected"]
    assert seen.metric("agent_otel_tool_rejections_total", rejected_by="rate_limit") == 1


def test_a_webhook_reports_a_failed_run(scripted, seen):
    posted = queue.Queue()

    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Chat) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        notify = policies.webhook(f"http://127.0.0.1:{server.server_port}/", timeout=60)
        with pytest.raises(ao.Reject):
            scripted(BAD_PLAN, max_plans=1, hooks=notify).run("task")
        text = posted.get(timeout=60)["text"]
    assert text.startswith("Run reference: rejected by critic")
    assert text.endswith(seen.operation(ao.Run).trace_id)
