"""A route that misses some detail says so, when it is chosen because a better one is missing."""

import pytest

from agent_otel.core import diagnostics
from agent_otel.kit import Feature, Framework, Route, Seam
from agent_otel.kit.seams import Choice

FRAMEWORK = Framework(name="json", title="JSON", adapter="", targets="", packages=("json",))
WARNING = (
    "agent-otel: this release of JSON has no json:_gone that we can use, so we lose the calls' ids"
)


@pytest.mark.parametrize(("path", "warnings"), [("json:loads", []), ("json:_gone", [WARNING])])
def test_a_fallback_says_what_it_loses(caplog, path, warnings):
    diagnostics.forget_warnings()
    routes = [Route([Seam(path)]), Route([Seam("json:load")], loses="the calls' ids")]
    Choice(FRAMEWORK, [Feature("calls", routes)])

    assert caplog.messages == warnings
