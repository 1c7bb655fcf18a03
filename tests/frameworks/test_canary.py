"""One secret in all that a web app and its agent handle is in none of the exported bytes."""

import pytest

from agent_otel.telemetry.foreign import cleaning
from tests.support.model_script import Call, Fail, Say, Use

CANARY = "canary51d9"

pytestmark = pytest.mark.needs("is_served_by_fastapi")


async def serve_three_requests(driver, model, tools):
    from tests.support.web_app import post, serving

    agent = driver.instrument(driver.build(tools.all))

    async def answer(prompt):
        return await driver.run(agent, prompt)

    calls = Use(Call("lookup", key=CANARY), Call("explode", reason=CANARY))
    answered, failed = model.script(calls, Say(CANARY)), model.script(Fail(message=CANARY))
    app = serving(answer)
    assert await post(app, CANARY, q=f"{answered.prompt} {CANARY}") == (200, f'"{CANARY}"')
    assert sorted(tools.ran) == [("explode", CANARY), ("lookup", CANARY)]
    await post(app, CANARY, q=f"{failed.prompt} {CANARY}")
    status, body = await post(app, CANARY, q=CANARY, page=CANARY)
    assert (status, CANARY in body) == (422, True)


async def test_the_secret_is_in_no_exported_byte(driver, model, tools, exported):
    await serve_three_requests(driver, model, tools)

    seen = exported()
    requests = [span for span in seen.spans if span.scope == "fastapi" and span.kind == "SERVER"]
    assert [span.attributes["http.route"] for span in requests] == ["/ask/{topic}"] * 3
    assert all(span.attributes["url.query"].startswith("q=") for span in requests)
    assert [seen.ancestors(run)[-1].kind for run in seen.runs] == ["SERVER"] * 2
    assert seen.count("agent_otel.runs", outcome="error") == 1
    assert seen.logs
    assert [item for item in seen.spans + seen.logs if CANARY in str(item.proto)] == []
    assert CANARY.encode() not in seen.raw


async def test_the_secret_shows_if_spans_go_uncleaned(driver, model, tools, exported, monkeypatch):
    monkeypatch.setattr(cleaning, "cleaned", lambda span, *rules: span)
    await serve_three_requests(driver, model, tools)

    seen = exported()
    assert "fastapi" in {span.scope for span in seen.spans if CANARY in str(span.proto)}
    assert CANARY.encode() in seen.raw
