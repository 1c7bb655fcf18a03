"""An SDK's own tool runner that we cannot follow does not run past a tool guard."""

from importlib import import_module
from importlib.util import find_spec

import anthropic
import openai
import pytest

import agent_otel as ao
from agent_otel.clients import OPENAI
from agent_otel.kit import seams
from agent_otel.kit.adapter import adapter_for


def responses(module):
    module.ResponsesToolRunner().run(openai.OpenAI(api_key="unused", base_url=NOWHERE), {})


def decisions(module):
    runner = module.DecisionsToolRunner(observe=dict, candidates=list)
    runner.run(client=openai.OpenAI(api_key="unused", base_url=NOWHERE), params={})


def session(module):
    client = anthropic.AsyncAnthropic(api_key="unused", base_url=NOWHERE)
    module.SessionToolRunner(client, "session", tools=[])


NOWHERE = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("openai.lib.responses_tool_runner", responses),
        ("openai.lib.decisions_tool_runner", decisions),
        ("anthropic.lib.tools._beta_session_runner", session),
    ],
)
def test_it_is_refused_under_a_tool_guard(name, start, crashes):
    if openai.__version__.startswith("2."):
        assert find_spec(name) is None
        pytest.skip("the old releases have no such runner")
    ao.hooks.before(ao.ToolCall)(lambda call: False)
    with pytest.raises(ao.HookError, match="ToolRunner runs"), ao.Run("worker"):
        start(import_module(name))
    crashes.clear()


def test_a_release_whose_requests_we_cannot_see_does_not_attach(monkeypatch):
    def look_up(path, real=seams.look_up):
        return real(path + "_moved" * path.endswith(".request"))

    with monkeypatch.context() as patch, pytest.raises(ao.ConfigError, match="cannot see requests"):
        patch.setattr(seams, "look_up", look_up)
        adapter_for(OPENAI).choose_routes()
    adapter_for(OPENAI).choose_routes()
