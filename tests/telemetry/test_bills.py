"""`record()` gives the tokens and the dollars that the provider bills."""

import json
from types import SimpleNamespace

import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

import agent_otel as ao
from agent_otel.policies import budget
from tests.support.model_bills import (
    BILLS,
    BY_NAME,
    FAILED,
    GPT_5,
    INCOMPLETE,
    LIST_HAS_DETAILS,
    PLAIN,
    SHORT,
    SONNET,
    dollars,
    iteration,
)
from tests.support.model_formats import Anthropic, ChatCompletions, Converse, Gemini, Responses
from tests.support.model_script import Call, Say, ScriptedModel, Use
from tests.support.structured import structured

WIRES = [ChatCompletions, Responses, Anthropic, Gemini, Converse]


def as_objects(wire, response):
    if kind := {ChatCompletions: ChatCompletion, Responses: Response}.get(wire):
        return kind.construct(**response)
    return json.loads(json.dumps(response), object_hook=lambda fields: SimpleNamespace(**fields))


def parts(wire, reply, form="whole"):
    [reply] = ScriptedModel().script(reply).turns
    if form == "stream":
        return list(wire().events(reply, {"stream_options": {"include_usage": True}}))
    return [wire().whole(reply) if form == "whole" else as_objects(wire, wire().whole(reply))]


def recorded(model, provider, *responses):
    with ao.ModelCall(model, provider) as call:
        for response in responses:
            call.record(response)
    return call


def billed(bill, form="whole"):
    said = parts(bill.wire, Say("Two words.", extra=bill.extra), form)
    return recorded(bill.model, bill.provider, *said)


@pytest.mark.parametrize("form", ["whole", "objects", "stream"])
@pytest.mark.parametrize("bill", BILLS, ids=repr)
def test_tokens_and_dollars_are_those_on_the_bill(seen, bill, form):
    call = billed(bill, form)
    assert (call.usage.input_tokens, call.usage.output_tokens) == bill.tokens
    assert call.cost == pytest.approx(bill.dollars)
    assert (call.outcome, call.text) == ("ok", "Two words.")
    assert seen.metric("agent_otel_cost_usd_total") == pytest.approx(bill.dollars or 0)
    assert seen.metric("agent_otel_unpriced_calls_total") == (bill.dollars is None)


@pytest.mark.agent_otel(prices={"own": {"input": 1, "cache_read": 0.1, "output": 2}})
@pytest.mark.parametrize(
    "response",
    [
        {"usage": {**PLAIN, "prompt_cache_hit_tokens": 5000, "prompt_cache_miss_tokens": 3000}},
        {"usage": {**PLAIN, "num_cached_tokens": 5000}},
        {"usage": {**PLAIN, "cached_prompt_text_tokens": 5000}},
        {"choices": [], "x_groq": {"usage": {**PLAIN, "cached_tokens": 5000}}},
        {"data": {"choices": [], "usage": {**PLAIN, "num_cached_tokens": 5000}}},
    ],
    ids=["deepseek", "mistral", "xai-sdk", "groq-stream", "mistral-stream"],
)
def test_each_providers_own_place_for_its_counts(seen, response):
    call = recorded("own", None, response)
    assert call.usage == ao.Usage(8000, 800, 5000)
    assert call.cost == pytest.approx(dollars((3000, 1), (5000, 0.1), (800, 2)))


@pytest.mark.parametrize("tier", ["on_demand", "flex"])
def test_groqs_flex_tier_costs_what_its_usual_one_does(seen, tier):
    call = recorded("llama-3.3-70b-versatile", "groq", {"usage": PLAIN, "service_tier": tier})
    assert call.cost == pytest.approx(dollars((8000, 0.59), (800, 0.79)))


def test_each_iteration_is_a_request_of_its_own_for_long_context_rates(seen):
    steps = [iteration("compaction", 190_000, 2000), iteration("message", 30_000, 300)]
    usage = {"input_tokens": 30_000, "output_tokens": 300, "iterations": steps}
    call = recorded("claude-sonnet-4-5", "anthropic", {"usage": usage})
    assert call.cost == pytest.approx(dollars((220_000, 3), (2300, 15)))


def test_a_streamed_compaction_counts_the_long_prompt_once(seen):
    steps = [iteration("compaction", 120_000, 2000), iteration("message", 4000, 300)]
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 120_000}}}
    end = {"type": "message_delta", "usage": {**SHORT, "iterations": steps}}
    call = recorded("claude-sonnet-4-5", "anthropic", start, end)
    assert (call.usage.input_tokens, call.usage.output_tokens) == (124_000, 2300)
    assert call.cost == pytest.approx(dollars((124_000, 3), (2300, 15)))


def test_reasoning_is_not_added_when_the_total_already_holds_it(seen):
    usage = {"prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500}
    usage["completion_tokens_details"] = {"reasoning_tokens": 512}
    assert recorded("gpt-5", "openai", {"usage": usage}).usage.output_tokens == 500


def test_cached_sound_is_billed_as_cached(seen):
    details = {"cached_tokens": 100, "audio_tokens": 1000}
    details["cached_tokens_details"] = {"audio_tokens": 100}
    usage = {"input_tokens": 1200, "output_tokens": 0, "input_token_details": details}
    call = recorded("gpt-realtime", "openai", {"usage": usage})
    assert call.cost == pytest.approx(dollars((200, 4), (900, 32), (100, 0.40)))


@pytest.mark.agent_otel(prices={"ours": {"input": 0, "output": 0, "other_tool": 40}})
def test_a_user_can_price_any_other_hosted_tool(capture):
    response = {"usage": PLAIN, "output": [{"type": "image_generation_call"}]}
    assert recorded("ours", "openai", response).cost == pytest.approx(0.04)


@pytest.mark.parametrize(("written", "declined"), [(0, 0), (50, dollars((4000, 5), (50, 25)))])
def test_a_model_that_declined_is_billed_only_if_it_had_begun(seen, written, declined):
    steps = [
        iteration("message", 4000, written, model="claude-opus-4-5"),
        iteration("fallback_message", 4000, 300, model="claude-sonnet-4-5"),
    ]
    response = {"model": "claude-sonnet-4-5", "usage": {**SHORT, "iterations": steps}}
    assert recorded("claude-opus-4-5", "anthropic", response).cost == pytest.approx(
        SONNET + declined
    )


def test_a_deployment_is_not_priced_by_its_name_when_another_model_answers(seen):
    response = {"model": "gpt-unheard-of-2030-01-01", "usage": PLAIN}
    assert recorded("gpt-4o-mini", "azure.ai.openai", response).cost is None


@pytest.mark.parametrize(
    ("model", "is_priced"),
    [
        ("grok-4-0709", True),
        ("openai/gpt-4o", True),
        ("deepseek-r1", False),
        ("gpt-oss:20b", False),
    ],
)
def test_behind_openais_client_only_a_model_that_cannot_be_local_is_priced(seen, model, is_priced):
    assert (recorded(model, "openai", {"usage": PLAIN}).cost is not None) == is_priced


def test_a_cache_lifetime_with_no_listed_price_is_unpriced(seen):
    lifetimes = {"ttl_30m_tokens": 0, "ttl_12h_tokens": 3000}
    details = {"cache_write_tokens": 3000, "cache_write_tokens_details": lifetimes}
    usage = {**SHORT, "input_tokens_details": details}
    assert recorded("gpt-5", "openai", {"usage": usage}).cost is None


def test_a_search_model_is_not_priced_as_if_it_had_not_searched(seen):
    cost = recorded("gpt-4o-search-preview", "openai", {"usage": PLAIN}).cost
    assert cost is None or cost > dollars((8000, 2.5), (800, 10))


@pytest.mark.parametrize("cost", [-1, "free", True, float("nan"), float("inf"), 10**400, {}])
def test_a_gateways_nonsensical_cost_leaves_the_listed_one(seen, cost):
    call = recorded("gpt-5", "openai", {"usage": {**PLAIN, "cost": cost}})
    assert call.cost == pytest.approx(GPT_5)


@pytest.mark.agent_otel(
    prices={
        BY_NAME["cache-lifetimes"].model: {"input": 2, "output": 10, "cache_write": 2.5},
        "gpt-audio": {"input": 1, "output": 2, "input_audio": 10, "output_audio": 20},
        "gpt-5": {"input": 1, "output": 2, "web_search": 5},
        "anthropic/claude-sonnet-4.5": {"input": 1, "output": 2},
    }
)
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cache-lifetimes", dollars((100, 2), (200, 10), (10_000, 2.5), (40_000, 4))),
        ("sound", dollars((2000, 1), (6000, 10), (100, 2), (700, 20))),
        ("tier-by-contract", dollars((8000, 1), (800, 2))),
        ("gateway-cost", dollars((8000, 1), (800, 2))),
        ("web-search", dollars((8000, 1), (800, 2)) + 2 * 5 / 1000),
        ("file-search", dollars((8000, 1), (800, 2)) + 2.5 / 1000 if LIST_HAS_DETAILS else None),
        ("container", None),
    ],
)
def test_a_users_own_prices_come_first(seen, name, expected):
    assert billed(BY_NAME[name]).cost == pytest.approx(expected)


@pytest.mark.parametrize("name", ["gateway-cost", "container"])
def test_an_assigned_cost_comes_before_all_else(seen, name):
    bill = BY_NAME[name]
    with ao.ModelCall(bill.model, bill.provider) as call:
        call.cost = 7
        call.record(*parts(bill.wire, Say("Hi.", extra=bill.extra)))
    assert call.cost == 7


def test_assigned_tokens_replace_those_of_the_iterations(seen):
    bill = BY_NAME["compaction"]
    with ao.ModelCall(bill.model, bill.provider) as call:
        call.record(*parts(bill.wire, Say("Hi.", extra=bill.extra)))
        call.usage = ao.Usage(4000, 300)
    assert call.cost == pytest.approx(SONNET)


def test_one_unpriced_response_makes_the_whole_call_unpriced(seen):
    first = {"id": "1", "role": "assistant", "usage": PLAIN, "service_tier": "scale"}
    call = recorded("gpt-5", "openai", first, {**first, "id": "2", "service_tier": "default"})
    assert (call.usage.input_tokens, call.cost) == (16_000, None)
    assert seen.metric("agent_otel_unpriced_calls_total") == 1


def test_a_budget_charges_an_unpriced_call_no_less_than_its_priced_parts(seen):
    # At $150 and $600 a million, these tokens cost $1.68: far above the rate for unpriced ones.
    response = {"usage": PLAIN, "output": [{"type": "code_interpreter_call"}]}
    with pytest.raises(ao.Stop, match="over budget"), ao.Run("lead", hooks=budget(cost=1.67)):
        assert recorded("o1-pro", "openai", response).cost is None
        ao.ToolCall("next").call(lambda call: None)


@pytest.mark.parametrize("form", ["whole", "stream"])
def test_a_response_that_failed_is_an_error_with_its_code(seen, form):
    call = recorded("gpt-5", "openai", *parts(Responses, Say("Half", extra=FAILED), form))
    attributes = seen.span("chat *").attributes
    assert (call.outcome, attributes["error.type"]) == ("error", "server_error")
    assert list(attributes["gen_ai.response.finish_reasons"]) == ["error"]
    assert call.cost > 0
    assert "It broke" not in str(attributes) + str(seen.span("chat *").status.description)


@pytest.mark.parametrize("form", ["whole", "stream"])
def test_a_response_that_was_cut_short_says_why(seen, form):
    call = recorded("gpt-5", "openai", *parts(Responses, Say("Half", extra=INCOMPLETE), form))
    assert call.outcome == "ok"
    assert call.attributes["gen_ai.response.finish_reasons"] == ["max_output_tokens"]


@pytest.mark.parametrize(
    ("event", "code"),
    [
        (
            {"type": "error", "code": "rate_limit", "message": "", "sequence_number": 3},
            "rate_limit",
        ),
        ({"type": "error", "error": {"type": "overloaded_error"}}, "overloaded_error"),
        ({"choices": [{"delta": {}, "finish_reason": "error"}], "error": {"code": 502}}, "502"),
        ({"throttlingException": {"message": "Slow down."}}, "throttlingException"),
    ],
)
def test_other_streams_that_end_in_an_error(seen, event, code):
    list(ao.ModelCall("gpt-5").call(lambda call: (each for each in [event])))
    assert seen.span("chat *").attributes["error.type"] == code


@pytest.mark.parametrize(
    "answer", [{"error": {"code": 1}}, {"type": "error"}, {"status": "failed"}]
)
def test_an_answer_that_speaks_of_an_error_is_not_one(seen, answer):
    call = ao.ModelCall("gpt-5")
    call.call(lambda call: answer)
    assert call.outcome == "ok"


def test_guards_still_judge_what_a_failed_response_holds(seen):
    hooks = ao.Hooks()
    hooks.after(ao.ModelCall)(lambda call: call.reject("no"))
    [response] = parts(Responses, Say("A secret", extra=FAILED))
    with ao.Run("lead", hooks=hooks), pytest.raises(ao.Reject):
        ao.ModelCall("gpt-5").call(lambda call: response)


@pytest.mark.agent_otel(capture_content=True)
def test_a_stream_with_text_and_tool_calls_has_both_and_its_output_is_still_text(seen):
    def chunk(**delta):
        return {"choices": [{"delta": delta}]}

    def calling(id, arguments, name=None):
        return chunk(tool_calls=[{"id": id, "function": {"name": name, "arguments": arguments}}])

    chunks = [chunk(content="Wait."), calling("1", '{"a"', "f"), calling(None, ": 1}")]
    call = ao.ModelCall("m")
    list(call.call(lambda call: (each for each in [*chunks, calling("2", "", "g")])))
    [message] = structured(seen.span("chat *").attributes["gen_ai.output.messages"])
    assert call.output == call.text == "Wait."
    assert list(message["parts"]) == [
        {"type": "text", "content": "Wait."},
        {"type": "tool_call", "name": "f", "arguments": {"a": 1}, "id": "1"},
        {"type": "tool_call", "name": "g", "arguments": {}, "id": "2"},
    ]


@pytest.mark.agent_otel(capture_content=True)
@pytest.mark.parametrize("form", ["whole", "stream"])
@pytest.mark.parametrize("wire", WIRES)
def test_a_turn_that_only_calls_tools_has_them_as_its_message(seen, wire, form):
    reply = Use(Call("add", a=1, b=2), Call("look_up", word="two words"))
    list(ao.ModelCall("m").call(lambda call: (part for part in parts(wire, reply, form))))
    messages = structured(seen.span("chat *").attributes["gen_ai.output.messages"])
    said = [part for message in messages for part in message["parts"]]
    assert [(part["type"], part["name"], part["arguments"]) for part in said] == [
        ("tool_call", "add", {"a": 1, "b": 2}),
        ("tool_call", "look_up", {"word": "two words"}),
    ]
