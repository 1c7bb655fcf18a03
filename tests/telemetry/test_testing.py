import subprocess
import sys

import pytest

import agent_otel as ao
from agent_otel.testing import capture


def run(name):
    ao.Run(name).start().end()


def test_captures_do_not_share_spans_or_counts():
    with capture() as outer:
        run("before")
        with capture() as inner:
            run("inside")
        run("after")
    run("outside")
    assert [span.name for span in outer.spans] == ["invoke_agent before", "invoke_agent after"]
    assert [span.name for span in inner.spans] == ["invoke_agent inside"]
    assert [seen.metric("agent_otel_runs_total") for seen in (outer, inner)] == [2, 1]


def test_hooks_are_put_back_as_they_were():
    with capture():
        earlier = ao.hooks.on_end(ao.Run)(lambda run: None)
        with capture() as seen:
            ao.hooks.clear()
            later = ao.hooks.on_end(ao.Run)(lambda run: None)
            run("a")
        assert (ao.hooks.has(earlier), ao.hooks.has(later)) == (True, False)
    assert len(seen.spans) == len(seen.operations) == 1


async def crash_later(run):
    raise KeyError


@pytest.mark.parametrize("hook", [lambda run: {}["x"], crash_later])
def test_a_contained_hook_crash_fails_the_block(hook):
    with pytest.raises(AssertionError, match="hook 'audit' crashed with KeyError"), capture():
        ao.hooks.on_end(ao.Run, name="audit")(hook)
        run("a")


def test_a_misspelt_metric_or_label_is_an_error_and_not_zero():
    with capture() as seen:
        run("a")
    with pytest.raises(ValueError, match="did you mean agent_otel_runs_total"):
        seen.metric("agent_otel.run_total")
    with pytest.raises(ValueError, match="has no label agent;"):
        seen.metric("agent_otel_runs_total", agent="a")
    with pytest.raises(AssertionError, match="expected one ToolCall"):
        seen.operation(ao.ToolCall)


def test_the_developers_own_settings_change_nothing(monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    with capture() as seen:
        run("a")
    assert len(seen.spans) == seen.metric("agent_otel_runs_total") == 1


def test_the_pytest_plugin_loads_no_sdk():
    script = "import sys, agent_otel._pytest_plugin; sys.exit('opentelemetry' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_run_left_open_by_an_earlier_test_is_not_seen():
    with capture():
        leaked = ao.Run("leaked").start()
    with capture() as seen:
        assert seen.metric("agent_otel_runs_active") == 0
        leaked.end()
    assert seen.operations == seen.spans == []
