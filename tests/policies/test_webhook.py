import logging
import subprocess
import sys
from contextlib import suppress

import pytest

import agent_otel as ao
from agent_otel.core.lifecycle import background
from agent_otel.policies import webhook
from tests.support.chat_channel import chat_channel
from tests.support.otlp_receiver import wait_until


@pytest.fixture
def channel():
    with chat_channel() as running:
        yield running


def failing_run(name="support", message="CANARY"):
    with suppress(KeyError), ao.Run(name, input="CANARY") as run:
        with ao.ModelCall("priced") as call:
            call.usage = ao.Usage(500_000, 0)
        raise KeyError(message)
    return run


def test_a_failed_run_is_reported_in_the_background_without_content(channel):
    ao.hooks.add(webhook(f" {channel.url}\n", timeout=60))
    channel.answering.clear()
    ao.Run("healthy").call(lambda run: None)
    run = failing_run()
    assert channel.messages == []
    channel.answering.set()
    assert background.drain(60)
    assert channel.messages == [
        f"Run support: error (KeyError) after {run.duration:.1f} s, $0.5000\n"
        f"http://localhost:16686/trace/{run.trace_id}"
    ]


def test_users_text_cannot_page_the_channel_or_forge_a_line(channel):
    ao.hooks.add(webhook(channel.url, ao.Run, include_content=True, timeout=60))
    failing_run("<!channel>\nRun other: ok", "<http://x|y> & @here")
    background.drain(60)
    first, content, _ = channel.messages[0].split("\n")
    assert first.startswith("Run &lt;!channel&gt;\\nRun other: ok: error")
    assert content == "'&lt;http://x|y&gt; &amp; @\u200bhere'"


@pytest.mark.parametrize(("status", "cause"), [(404, "HTTP 404"), (None, "TimeoutError")])
def test_a_failed_delivery_is_counted_and_the_url_is_never_logged(
    channel, status, cause, seen, caplog
):
    caplog.set_level(logging.DEBUG)
    if status:
        channel.status = status
    else:
        channel.answering.clear()
    ao.hooks.add(webhook(channel.url, timeout=60 if status else 0.1))
    failing_run()
    background.drain(60)
    assert seen.metric("agent_otel_hook_errors_total", hook="webhook") == 1
    assert cause in caplog.text
    assert "SECRET" not in caplog.text
    seen.hook_errors.clear()


@pytest.mark.parametrize("url", ["hooks.example/SECRET", "file:///SECRET", "http://h:SECRET", None])
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(ao.ConfigError) as raised:
        webhook(url)
    assert "SECRET" not in str(raised.value)


def test_a_script_that_crashes_still_sends_its_message(channel):
    program = f"""
import agent_otel as ao
with ao.Run("nightly", hooks=ao.policies.webhook({channel.url!r})):
    raise KeyError
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 1
    assert channel.messages[0].startswith("Run nightly: error (KeyError)")


@pytest.mark.parametrize("capture_content", [False, True])
def test_included_content_is_redacted_whatever_the_content_switch_says(channel, capture_content):
    with ao.testing.capture(capture_content=capture_content, redact=["CANARY"]):
        ao.hooks.add(webhook(channel.url, include_content=True, timeout=60))
        failing_run()
        assert background.drain(60)
    assert channel.messages[0].split("\n")[1] == "'[redacted]'"


def test_a_redirect_to_a_login_page_is_a_failed_delivery(channel, seen, caplog):
    class Redirecting(channel.RequestHandlerClass):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(302)
            self.send_header("Location", "/login")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    channel.RequestHandlerClass = Redirecting
    ao.hooks.add(webhook(channel.url, timeout=60))
    failing_run()
    background.drain(60)
    assert seen.metric("agent_otel_hook_errors_total", hook="webhook") == 1
    assert "redirected" in caplog.text
    seen.hook_errors.clear()


def test_a_burst_of_failures_all_reach_a_channel_that_takes_one_message_a_second(channel, seen):
    channel.seconds_apart = 1
    ao.hooks.add(webhook(channel.url, timeout=60))
    for number in range(10):
        failing_run(f"agent-{number}")
    assert background.drain(60)
    told = "\n".join(channel.messages)
    assert [told.count(f"Run agent-{number}:") for number in range(10)] == [1] * 10
    assert len(channel.statuses) < 10
    assert seen.metric("agent_otel_hook_errors_total", hook="webhook") == 0


def test_a_backlog_is_gathered_into_messages_that_a_channel_takes(channel):
    channel.status = 503
    ao.hooks.add(webhook(channel.url, timeout=60))
    for _ in range(100):
        failing_run()
    wait_until(lambda: channel.statuses)
    channel.status = 200
    assert background.drain(60)
    assert "".join(channel.messages).count("Run support") == 100
    assert len(channel.messages) < 10
    assert max(map(len, channel.messages)) < 4000


def test_a_channel_that_stays_busy_is_given_up_and_counted(channel, seen, monkeypatch):
    monkeypatch.setattr("agent_otel.policies._channel.PATIENCE_SECONDS", 0.2)
    channel.status = 503
    ao.hooks.add(webhook(channel.url, timeout=60))
    failing_run()
    failing_run()
    assert background.drain(60)
    assert seen.metric("agent_otel_hook_errors_total", hook="webhook") == 2
    seen.hook_errors.clear()


def test_a_message_that_has_to_wait_is_warned_of_at_once(channel, caplog):
    channel.status = 503
    ao.hooks.add(webhook(channel.url, timeout=60))
    failing_run()
    wait_until(lambda: "has not delivered a message yet (HTTP 503)" in caplog.text)
    channel.status = 200
    assert background.drain(60)
