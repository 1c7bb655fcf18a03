"""A request counts once, however the user's own code reports it too."""

import httpx2 as httpx
import openai
import pytest

import agent_otel as ao
from tests.counting.asking import TOKENS, ask, request, totals
from tests.support.model_formats import ChatCompletions
from tests.support.model_script import REQUEST_MODEL, Reply, Tokens


def call():
    return ao.ModelCall(REQUEST_MODEL, "openai")


def usage_of(response):
    return ao.Usage(response.usage.prompt_tokens, response.usage.completion_tokens)


def not_reported(ask):
    ask()


def left_to_us(ask):
    with call():
        ask()


def recorded(ask):
    with call() as own:
        own.record(ask())


def assigned(ask):
    with call() as own:
        own.usage = usage_of(ask())


def added(ask):
    with call() as own:
        response = ask()
        own.usage += usage_of(response)


def returned(ask):
    call().call(lambda own: ask())


def in_an_action(ask):
    with call() as own, ao.Action("retrying"):
        own.record(ask())


def between_callbacks(ask):
    own = call().start()
    own.record(ask())
    own.end()


def recorded_afterwards(ask):
    response = ask()
    with call() as own:
        own.record(response)


def assigned_afterwards(ask):
    response = ask()
    with call() as own:
        own.usage = usage_of(response)


def streamed(ask):
    with call() as own:
        for chunk in ask(stream=True):
            own.record(chunk)


def streamed_from_before(ask):
    chunks = ask(stream=True)
    with call() as own:
        for chunk in chunks:
            own.record(chunk)


def streamed_after_the_end(ask):
    list(call().call(lambda own: ask(stream=True)))


WAYS = [
    not_reported,
    left_to_us,
    recorded,
    assigned,
    added,
    returned,
    in_an_action,
    between_callbacks,
    recorded_afterwards,
    assigned_afterwards,
    streamed,
    streamed_from_before,
    streamed_after_the_end,
]


@pytest.mark.parametrize("turn", WAYS)
def test_three_turns_count_as_three_and_fit_a_budget_of_three(turn, client, model, seen):
    with ao.Run("support", hooks=ao.policies.budget(steps=3)) as run:
        for _ in range(3):
            turn(lambda **options: ask(client, model, **options))

    assert totals(seen) == (300, 30)
    assert run.usage.total_tokens == 330
    assert run.cost == pytest.approx(3 * 21e-6)
    assert seen.metric("agent_otel_cost_usd_total") == pytest.approx(run.cost)
    assert seen.metric("gen_ai_client_inference_duration_seconds_count") == 3
    assert seen.metric("gen_ai_invoke_agent_inference_calls_sum") == 3


@pytest.mark.parametrize("turn", WAYS)
def test_a_fourth_turn_is_over_that_budget(turn, client, model, seen):
    with pytest.raises(ao.Stop), ao.Run("support", hooks=ao.policies.budget(steps=3)):
        for _ in range(4):
            turn(lambda **options: ask(client, model, **options))

    if turn is not streamed_from_before:  # Its fourth stream is never read.
        asks_first = turn in (recorded_afterwards, assigned_afterwards)
        assert totals(seen) == ((400, 40) if asks_first else (300, 30))
    assert seen.operation(ao.Run).outcome == "stopped"


@pytest.mark.parametrize("recorded", [0, 1, 2])
def test_requests_in_one_call_add_up_whichever_are_recorded(recorded, client, model, seen):
    with ao.Run("support"), call() as own:
        responses = [ask(client, model), ask(client, model, Tokens(200, 20))]
        for response in responses[:recorded]:
            own.record(response)

    assert totals(seen) == (300, 30)
    assert seen.span("chat *").attributes["server.address"] == "127.0.0.1"


def test_the_users_own_cost_and_higher_counts_stand(client, model, seen):
    with ao.Run("support") as run:
        with call() as priced:
            ask(client, model)
            priced.cost = 2
        with call() as padded:
            ask(client, model)
            padded.usage, padded.cost = ao.Usage(150, 10), 1

    assert (totals(seen), run.cost) == ((250, 20), 3)


def test_another_models_equal_counts_are_no_repeat(client, model, seen):
    with ao.Run("support"):
        ask(client, model)
        with ao.ModelCall("local-model") as other:
            other.usage = ao.Usage(100, 10)

    assert totals(seen) == (200, 20)


def test_a_run_is_charged_for_a_response_that_was_counted_outside_it(client, model, seen):
    response = ask(ao.instrument(client), model)
    with ao.Run("support") as run, call() as own:
        own.record(response)

    assert (totals(seen), run.usage.total_tokens) == ((100, 10), 110)


def test_a_clients_own_guard_judges_a_request_beneath_another_call(client, model, seen):
    rules, judged = ao.Hooks(), []
    rules.before(ao.ModelCall)(lambda call: judged.append("client"))
    ao.hooks.before(ao.ModelCall)(lambda call: judged.append("process"))
    ao.instrument(client, hooks=rules)
    with ao.Run("support") as run, call() as own:
        own.usage = usage_of(ask(client, model))

    assert judged == ["process", "client"]
    assert (totals(seen), run.usage.total_tokens) == ((100, 10), 110)


def test_a_request_outside_any_operation_is_seen_only_when_asked_for(client, model, seen):
    ask(client, model)
    assert seen.spans == []

    ao.instrument()
    ask(client, model)
    assert seen.metric("agent_otel_cost_usd_total", gen_ai_agent_name="") > 0
    assert seen.span("chat *").parent is None


def test_a_report_may_name_the_model_as_the_answer_or_a_gateway_does(client, model, seen):
    with ao.Run("support"):
        for name in ("{answered}", "openai/{asked}", ""):
            response = ask(client, model)
            with ao.ModelCall(name.format(answered=response.model, asked=REQUEST_MODEL)) as own:
                own.usage = usage_of(response)

    assert response.model != REQUEST_MODEL
    assert totals(seen) == (300, 30)


def test_a_report_may_leave_cached_tokens_out_of_the_input(client, model, seen):
    with ao.Run("support"):
        ask(client, model, Tokens(100, 10, 60))
        with call() as own:
            own.usage = ao.Usage(40, 10)

    assert totals(seen) == (100, 10)


def test_a_report_may_end_before_the_stream_does(client, model, seen):
    with ao.Run("support"):
        chunks = ask(client, model, stream=True)
        with call() as own:
            own.usage = usage_of(next(chunk for chunk in chunks if chunk.usage))
        list(chunks)
        assert totals(seen) == (100, 10)
        with call() as other:
            other.usage = ao.Usage(100, 10)

    assert totals(seen) == (200, 20)


def test_the_users_count_stands_for_a_stream_that_had_none(client, model, seen):
    with ao.Run("support"):
        chunks = client.chat.completions.create(**request(model), stream=True)
        with call() as own:
            for chunk in chunks:
                own.record(chunk)
            own.usage = ao.Usage(90, 9)

    assert totals(seen) == (90, 9)


def answering(name):
    """A client whose server gives every response the same id."""
    answer = {**ChatCompletions().whole(Reply("Yes.", tokens=TOKENS, id="same")), "model": name}
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=answer))
    client = openai.OpenAI(
        base_url="http://127.0.0.1:9",
        api_key="unused",
        http_client=httpx.Client(transport=transport),
    )
    return lambda: client.chat.completions.create(model=name, messages=[])


@pytest.mark.parametrize("name", ["own-model", REQUEST_MODEL])
def test_a_cost_that_is_reported_afterwards_is_kept(name, seen):
    send = answering(name)
    with ao.Run("support", hooks=ao.policies.budget(cost=0.005)) as run:
        for _ in range(4):  # At the rate for unpriced tokens, three would be over the budget.
            response = send()
            with ao.ModelCall(name) as own:
                own.record(response)
                own.cost = 0.0005

    assert totals(seen) == (400, 40)
    assert run.cost == pytest.approx(0.002)
    assert seen.metric("agent_otel_cost_usd_total") == pytest.approx(0.002)


def test_responses_that_share_an_id_count_once_each(seen):
    send = answering(REQUEST_MODEL)
    with ao.Run("support"):
        for response in [send(), send()]:
            with call() as own:
                own.record(response)
        assert totals(seen) == (200, 20)
        with call():
            send()
            send()

    assert totals(seen) == (400, 40)
