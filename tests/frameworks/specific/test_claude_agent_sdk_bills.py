"""What Claude Code's requests cost is what Anthropic bills for them."""

import pytest

import agent_otel as ao
from tests.frameworks.drivers.claude_helpers import ask_helper, with_helper
from tests.support.model_bills import BILLS, BY_NAME, dollars
from tests.support.model_formats import Anthropic
from tests.support.model_script import Call, Say, Tokens, Use

MODEL = "claude-sonnet-4-6"
SMALL, SMALL_COST = Tokens(100, 10), dollars((100, 3), (10, 15))


def assert_billed(seen, tokens, cost, unpriced=0):
    counted = seen.metric_tokens()
    assert (counted.input, counted.output) == tokens
    assert seen.count("agent_otel.cost.usd") == pytest.approx(cost)
    assert seen.count("agent_otel.unpriced.calls") == unpriced


@pytest.mark.parametrize("bill", [bill for bill in BILLS if bill.wire is Anthropic], ids=repr)
async def test_tokens_and_dollars_are_those_on_the_bill(driver, model, exported, bill):
    script = model.script(Say("Two words.", extra=bill.extra))
    await driver.run(ao.instrument(driver.build(model=MODEL)), script.prompt)

    assert_billed(exported(), bill.tokens, bill.dollars or 0, bill.dollars is None)


@pytest.mark.parametrize("name", ["cache-lifetimes", "compaction", "anthropic-search"])
async def test_a_sub_agents_bill(driver, model, tools, exported, name):
    bill = BY_NAME[name]
    inner = model.script(Say("Two words.", extra=bill.extra))
    outer = model.script(Use(ask_helper(inner), tokens=SMALL), Say("So.", tokens=SMALL))
    await driver.run(ao.instrument(with_helper(driver, tools.all, model=MODEL)), outer.prompt)

    tokens = bill.tokens[0] + 200, bill.tokens[1] + 20
    assert_billed(exported(), tokens, bill.dollars + 2 * SMALL_COST)


async def search(driver, model, searching, last):
    """Claude Code searches in a request of its own, which only its totals tell of."""
    inner = model.script(Say("Found.", extra=searching.extra))
    outer = model.script(Use(Call("WebSearch", query=inner.prompt), tokens=SMALL), last)
    options = driver.build(built_in=["WebSearch"], model=MODEL)
    options.env["ANTHROPIC_SMALL_FAST_MODEL"] = MODEL
    await driver.run(ao.instrument(options), outer.prompt)
    assert inner.finished


async def test_the_fees_of_its_search_tool_count(driver, model, exported):
    bill = BY_NAME["anthropic-search"]
    await search(driver, model, bill, Say("So.", tokens=SMALL))

    assert_billed(exported(), (4200, 320), bill.dollars + 2 * SMALL_COST)


async def test_cache_writes_whose_lifetime_is_in_doubt_are_unpriced(driver, model, exported):
    bill = BY_NAME["cache-lifetimes"]
    await search(driver, model, bill, Say("So.", extra=bill.extra))

    assert_billed(exported(), (100_300, 410), bill.dollars + SMALL_COST, unpriced=1)
