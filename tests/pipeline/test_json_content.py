"""Content is structured, unless a setting or an old SDK calls for JSON text."""

import json

import pytest

from tests.support.structured import structured

pytestmark = pytest.mark.preloaded

ASKED = [{"role": "user", "parts": [{"type": "text", "content": "é <x>"}]}]
WORK = """
    with ao.Run("support", "é x"), ao.ToolCall("find", {"pages": ["y" * 60_000] * 3}):
        with ao.Action("save", {"page": 2}):
            pass
        with ao.ModelCall("m") as call:
            from agent_otel.kit import set_prompt_parts
            set_prompt_parts(call, "é x", [{"name": "é x"}])
"""
# A rule that shows it if a text is redacted twice.
OPTIONS = (
    "capture_content=True, redact=lambda text: text.replace('x', '<x>') if 'é' in text else text"
)


def test_content_is_structured_by_default_if_the_sdk_allows(programs, receiver):
    programs.run(f"\n    ao.setup({OPTIONS})" + WORK)

    attributes = receiver.span("invoke_agent support").attributes
    assert structured(attributes["gen_ai.input.messages"]) == ASKED


@pytest.mark.parametrize(
    ("option", "variables"),
    [
        ("content_as_json=True", {}),
        ("", {"AGENT_OTEL_CONTENT_AS_JSON": "true"}),
    ],
    ids=["argument", "variable"],
)
def test_content_as_json_text(programs, receiver, option, variables):
    programs.run(f"\n    ao.setup({OPTIONS}, {option})" + WORK, **variables)

    def read(name, key):
        return json.loads(receiver.span(name).attributes[key])

    assert read("invoke_agent support", "gen_ai.input.messages") == ASKED
    assert read("execute_tool find", "gen_ai.tool.call.arguments") == {"pages": ["y" * 60_000] * 3}
    assert read("chat m", "gen_ai.system_instructions") == ASKED[0]["parts"]
    assert read("chat m", "gen_ai.tool.definitions") == [{"type": "function", "name": "é <x>"}]
    assert read("save", "agent_otel.action.arguments") == {"page": 2}
