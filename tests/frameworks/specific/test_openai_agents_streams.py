import pytest

import agent_otel as ao
from tests.support.model_script import Say


async def test_an_edit_in_place_of_a_delivered_answer_fails_closed(driver, model, crashes):
    hooks = ao.Hooks()

    @hooks.after(ao.ModelCall)
    def redact(call):
        call.output.output[0].content[0].text = "a riddle"

    agent = driver.instrument(driver.build(), hooks=hooks)
    with pytest.raises(ao.HookError, match="already been delivered"):
        await driver.stream(agent, model.script(Say("a secret")).prompt)
    crashes.clear()
