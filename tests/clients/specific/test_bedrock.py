"""What is particular to Bedrock: `invoke_model`, ARNs, and botocore's other services."""

import io
import json

import pytest
from botocore.awsrequest import AWSResponse
from botocore.client import BaseClient
from botocore.eventstream import EventStream
from botocore.exceptions import IncompleteReadError
from botocore.response import StreamingBody
from botocore.stub import Stubber

import agent_otel as ao
from agent_otel.clients.bedrock import ADAPTER
from agent_otel.testing import capture
from tests.clients.drivers.bedrock import SESSION, Bedrock
from tests.clients.test_requests import TOKENS, say
from tests.support.model_bills import BY_NAME, dollars
from tests.support.model_script import Say

SONNET, LLAMA = Bedrock.model_name, "meta.llama3-1-8b-instruct-v1:0"
ARN = "arn:aws:bedrock:us-east-1:123456789012"
BODIES = {
    "llama": {"generation": "one two", "stop_reason": "stop"},
    "titan": {"results": [{"outputText": "one two", "completionReason": "FINISH"}]},
    "mistral": {"outputs": [{"text": "one two", "stop_reason": "stop"}]},
    "nova": {"output": {"message": {"content": [{"text": "one two"}]}}, "stopReason": "end_turn"},
    "anthropic": None,
}


@pytest.fixture
def bedrock(model):
    return Bedrock(model, False)


@pytest.fixture
def client(bedrock):
    client = bedrock.connect()
    yield client
    client.close()


def invoke(client, script, model_id=SONNET):
    return client.invoke_model(modelId=model_id, body=json.dumps({"prompt": script.prompt}))


@pytest.mark.parametrize(
    ("model_id", "rates"),
    [
        (SONNET, (3, 15)),
        (SONNET.replace("global.", "us."), (3.3, 16.5)),
        (f"{ARN}:inference-profile/{SONNET}", (3, 15)),
        (f"{ARN}:inference-profile/{SONNET.replace('global.', 'eu.')}", (3.3, 16.5)),
        ("us.amazon.nova-pro-v1:0", (0.8, 3.2)),
        ("arn:aws:bedrock:us-east-1::foundation-model/amazon.nova-pro-v1:0", (0.8, 3.2)),
        (f"{ARN}:application-inference-profile/a1b2c3", None),
    ],
)
def test_a_model_is_priced_by_its_id_profile_or_arn(model_id, rates, bedrock, client, model):
    with ao.Run("worker") as run:
        bedrock.ask(client, say(model).prompt, model=model_id)

    assert run.cost == (rates and pytest.approx(dollars((100, rates[0]), (10, rates[1]))))


@pytest.mark.parametrize("maker", BODIES)
def test_invoke_model_is_counted_and_its_body_is_still_to_be_read(maker, client, model):
    reply = Say("one two", tokens=TOKENS, extra={"body": BODIES[maker]} if BODIES[maker] else {})
    script = model.script(reply, reply)
    unseen = json.load(invoke(client, script)["body"])
    with capture() as seen, ao.Run("worker"):
        body = invoke(client, script)["body"]

    call = seen.operation(ao.ModelCall)
    assert (type(body), json.load(body) | {"id": 0}) == (StreamingBody, unseen | {"id": 0})
    assert script.requests[0] == script.requests[1]
    assert (call.text, call.cost) == ("one two", pytest.approx(dollars((100, 3), (10, 15))))


@pytest.mark.parametrize("maker", BODIES)
def test_guards_rewrite_both_bodies_of_invoke_model(maker, client, model):
    script = model.script(Say("one two", extra={"body": BODIES[maker]} if BODIES[maker] else {}))

    @ao.hooks.before(ao.ModelCall)
    def redact(call):
        call.messages = call.messages.replace("secret", "[removed]")

    @ao.hooks.after(ao.ModelCall)
    def censor(call):
        call.output = call.text.replace("two", "***")

    file = io.BytesIO(json.dumps({"prompt": f"secret {script.prompt}"}).encode())
    with ao.Run("worker"):
        answer = client.invoke_model(modelId=LLAMA, body=file)["body"].read()

    assert script.told("[removed]")
    assert (b"one ***" in answer, b"two" in answer) == (True, False)


def test_claudes_cache_lifetimes_are_priced_through_invoke_model(client, model):
    bill = BY_NAME["cache-lifetimes"]
    script = model.script(Say("ok", tokens=TOKENS, extra=bill.extra))
    with ao.Run("worker") as run:
        invoke(client, script)

    assert run.cost == pytest.approx(bill.dollars)


@pytest.mark.parametrize("chunks", [None, [{"generation": "one"}, {"generation": " two"}]])
def test_the_stream_of_invoke_model_is_counted(chunks, client, model):
    script = model.script(Say("one two", tokens=TOKENS, extra={"chunks": chunks}))
    with capture() as seen, ao.Run("worker"):
        body = json.dumps({"prompt": script.prompt})
        stream = client.invoke_model_with_response_stream(modelId=SONNET, body=body)["body"]
        assert b" two" in b"".join(event["chunk"]["bytes"] for event in stream)

    call = seen.operation(ao.ModelCall)
    assert (type(stream), call.text) == (EventStream, "one two")
    assert call.cost == pytest.approx(dollars((100, 3), (10, 15)))


def test_a_body_that_breaks_off_fails_where_it_is_read(client, model):
    def answer(**_):
        return AWSResponse("", 200, {"content-length": "99"}, io.BytesIO(b"{"))

    client.meta.events.register("before-send", answer)
    with ao.Run("worker"):
        body = invoke(client, say(model))["body"]
        with pytest.raises(IncompleteReadError):
            body.read()


def test_an_unreadable_body_is_unpriced_and_passes_no_guard(client, model, exported, crashes):
    script = say(model)
    body = json.dumps({"prompt": script.prompt}).encode()
    # The scripted model takes only JSON.
    client.meta.events.register(
        "before-parameter-build", lambda params, **_: params.update(body=body)
    )
    with ao.Run("worker"):
        client.invoke_model(modelId=LLAMA, body=b"not JSON")
    ao.hooks.before(ao.ModelCall)(lambda call: True)
    with pytest.raises(ao.HookError, match="not JSON"), ao.Run("worker"):
        client.invoke_model(modelId=LLAMA, body=b"not JSON")
    crashes.clear()

    assert (len(script.requests), exported().count("agent_otel.unpriced.calls")) == (1, 1)


def test_an_image_is_unpriced_and_no_model_call(client, model, exported):
    with ao.Run("worker"):
        invoke(client, say(model), "amazon.nova-canvas-v1:0")

    seen = exported()
    assert (seen.model_calls, seen.count("agent_otel.unpriced.calls")) == ([], 1)


def test_a_hook_can_answer_in_a_streams_place(bedrock, client):
    ao.hooks.around(ao.ModelCall)(lambda call, proceed: "from the cache")
    with ao.Run("worker"):
        stream = bedrock.stream(client, "unsent")

    assert type(stream) is EventStream
    assert list(stream)[1]["contentBlockDelta"]["delta"] == {"text": "from the cache"}
    stream.close()


def test_other_services_are_left_alone(model, exported):
    s3 = SESSION.client("s3", endpoint_url=model.origin)
    with pytest.raises(TypeError, match=r"cannot instrument a botocore\.client\.S3"):
        ao.instrument(s3)
    ao.instrument()
    with Stubber(s3) as stub:
        stub.add_response("list_buckets", {"Buckets": []})
        assert s3.list_buckets() == {"Buckets": []}

    assert exported().spans == []


@pytest.mark.parametrize("name", ["bedrock", "boto3", "botocore"])
def test_it_can_be_skipped_by_any_of_its_names(name, bedrock, client, model, exported):
    ao.instrument(skip=[name])
    with ao.Run("worker"):
        bedrock.ask(client, say(model).prompt)
    ao.uninstrument()
    ao.instrument()
    assert exported().model_calls == []

    bedrock.ask(client, say(model).prompt)
    assert len(exported().model_calls) == 1


def test_a_release_with_no_shared_method_is_seen_by_the_public_ones(bedrock, model, exported):
    def renamed(client, name):
        return send.__get__(client) if name == "_make_api_call" else missing(client, name)

    ADAPTER.patches.undo()
    send, missing = BaseClient._make_api_call, BaseClient.__getattr__
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.delattr(BaseClient, "_make_api_call")
            patch.setattr(BaseClient, "__getattr__", renamed)
            ADAPTER.choose_routes()
            client = bedrock.connect()
            with ao.Run("worker"):
                bedrock.ask(client, say(model).prompt)
                list(bedrock.stream(client, say(model).prompt))
    finally:
        ADAPTER.choose_routes()

    assert exported().metric_tokens() == TOKENS + TOKENS
