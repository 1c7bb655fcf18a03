"""LiteLLM's other interfaces, its Router, its caches and its background work."""

import asyncio
import dataclasses
import gc
import inspect
import json
import threading
import weakref
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module

import pytest

import agent_otel as ao
from agent_otel.adapters import watch_clients
from agent_otel.kit import Seam, text_of
from agent_otel.kit.adapter import Adapter
from tests.clients.drivers.base import settled
from tests.clients.drivers.litellm import load
from tests.clients.test_requests import TOKENS, say
from tests.frameworks.exported import outcome
from tests.support.model_script import Fail, Say, Tokens

GPT, CLAUDE = "openai/gpt-4o-mini", "anthropic/claude-sonnet-4-5"
both_ways = pytest.mark.parametrize("a", ["", "a"], ids=["sync", "async"])


@pytest.fixture
def litellm(pipeline):
    module = load()
    yield module
    ao.uninstrument(module)
    module.in_memory_llm_clients_cache.flush_cache()
    watch_clients()


@pytest.fixture
def local(model):
    return {"api_base": model.url, "api_key": "unused", "max_retries": 0}


@pytest.fixture
def judged():
    calls = []
    ao.hooks.before(ao.ModelCall)(lambda call: calls.append((call.provider, call.name)))
    return calls


def asking(script):
    return [{"role": "user", "content": script.prompt}]


async def finished(result):
    """The result, or the chunks of a stream."""
    is_async, result = inspect.isawaitable(result), await settled(result)
    if is_async and hasattr(result, "__anext__"):
        return [chunk async for chunk in result]
    return list(result) if hasattr(result, "__next__") else result


@both_ways
@pytest.mark.parametrize("module", ["litellm", "litellm.main"])
async def test_a_function_imported_before_we_attached_is_judged_once(
    a, module, litellm, local, model, judged, exported
):
    Adapter.loaded["litellm"].stop_watching()
    send = getattr(import_module(module), f"{a}completion")
    watch_clients()
    async with ao.Run("worker"):
        await finished(send(model="gpt-4o-mini", messages=asking(say(model)), **local))

    assert (judged, exported().metric_tokens()) == ([("openai", "gpt-4o-mini")], TOKENS)


def responses(litellm, a, script, model, **options):
    send = getattr(litellm, f"{a}responses")
    return send(script.prompt, GPT, api_base=model.url, api_key="unused", **options)


def text_completion(litellm, a, script, model, **options):
    send = getattr(litellm, f"{a}text_completion")
    return send(prompt=script.prompt, model=CLAUDE, api_base=model.origin, api_key="x", **options)


def messages(litellm, a, script, model, **options):
    send = getattr(litellm.anthropic.messages, f"{a}create")
    return send(50, asking(script), CLAUDE, api_base=model.origin, api_key="unused", **options)


interfaces = pytest.mark.parametrize("send", [responses, text_completion, messages])


@interfaces
@pytest.mark.parametrize(("a", "stream"), [("", False), ("a", False), ("", True), ("a", True)])
async def test_each_interface_is_one_call_with_its_own_result(
    send, a, stream, litellm, model, judged, exported
):
    try:
        unseen = await settled(send(litellm, a, say(model), model, stream=stream))
    except (ValueError, ModuleNotFoundError) as error:
        if send is messages and ("sync calls" in str(error) or "fastapi" in str(error)):
            pytest.skip(f"this release cannot do it: {error}")
        raise
    if (send, a, stream) == (messages, "", True) and not hasattr(unseen, "__next__"):
        pytest.skip("this release cannot stream messages to sync code")

    async def same(value):
        return value

    await finished(same(unseen) if a else unseen)
    texts = []
    ao.hooks.after(ao.ModelCall)(lambda call: texts.append(call.text))
    async with ao.Run("worker"):
        result = await settled(send(litellm, a, say(model), model, stream=stream))
        await finished(same(result) if a else result)

    seen = exported()
    assert (type(result), len(judged), texts) == (type(unseen), 1, ["one two three four"])
    assert seen.span_tokens() == seen.metric_tokens() == TOKENS


@interfaces
async def test_each_interface_can_be_rewritten_or_answered(send, litellm, model):
    async def cached(call, proceed):
        return "cached"

    censoring, caching = ao.Hooks(), ao.Hooks()
    censoring.after(ao.ModelCall)(lambda call: setattr(call, "output", "***"))
    caching.around(ao.ModelCall)(cached)
    unseen = await send(litellm, "a", say(model), model)
    for hooks, text in ((censoring, "***"), (caching, "cached")):
        async with ao.Run("worker", hooks=hooks):
            result = await send(litellm, "a", say(model), model)
        assert (type(result), text_of(result)) == (type(unseen), text)


@pytest.mark.parametrize("is_joined", [False, True])
@pytest.mark.parametrize("stream", [False, True])
async def test_requests_count_once_without_the_openai_client(
    is_joined, stream, litellm, local, model, exported
):
    ao.instrument(skip="openai")
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    async with ao.Run("worker"), ao.ModelCall("mine") if is_joined else ao.Action("asking"):
        for _ in range(2):
            await finished(litellm.acompletion(GPT, asking(say(model)), **local, **options))
    ao.uninstrument()

    assert exported().metric_tokens() == TOKENS + TOKENS


@pytest.mark.parametrize("stream", [False, True])
async def test_an_estimate_is_not_reported_as_usage(stream, litellm, local, model, exported):
    script = model.script(Say("one two", extra={"usage": {"counted": False}}))
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    async with ao.Run("worker"):
        await finished(litellm.acompletion(GPT, asking(script), **local, **options))

    seen = exported()
    assert "gen_ai.usage.input_tokens" not in seen.model_calls[0].attributes
    assert seen.count("agent_otel.unpriced.calls") == 1


@both_ways
@pytest.mark.parametrize("stream", [False, True])
async def test_a_mock_is_judged_and_spends_nothing(a, stream, litellm, judged, exported):
    send, asked = getattr(litellm, f"{a}completion"), [{"role": "user", "content": "Hello " * 50}]
    async with ao.Run("worker", hooks=ao.policies.budget(tokens=5)) as run:
        for _ in range(2):
            await finished(send("openai/unlisted", asked, mock_response="Hi", stream=stream))

    seen = exported()
    assert (len(judged), run.cost, seen.metric_tokens()) == (2, 0, Tokens())
    assert seen.count("agent_otel.unpriced.calls") == 0


@pytest.mark.parametrize(("a", "stream"), [("", False), ("a", False), ("a", True)])
async def test_a_cache_hit_spends_nothing(a, stream, litellm, local, model, exported, monkeypatch):
    monkeypatch.setattr(litellm, "cache", litellm.Cache(type="local"))
    script = say(model)
    async with ao.Run("worker") as run:
        litellm.completion(GPT, asking(script), **local)
        cost = run.cost
        key = next(iter(litellm.cache.cache.cache_dict))
        send = getattr(litellm, f"{a}completion")
        monkeypatch.setattr(litellm.cache, "get_cache_key", lambda **_: key)
        await finished(send(GPT, asking(script), stream=stream, **local))

    seen = exported()
    assert (len(script.requests), len(seen.model_calls)) == (1, 2)
    assert (seen.metric_tokens(), run.cost) == (TOKENS, cost)
    assert seen.count("agent_otel.unpriced.calls") == 0


async def test_a_sync_stream_that_breaks_off_is_an_error(litellm, local, model, exported):
    script = model.script(dataclasses.replace(Say("one two three four"), breaks=True))
    with pytest.raises(Exception) as raised, ao.Run("worker"):  # noqa: PT011
        list(litellm.completion(GPT, asking(script), stream=True, **local))

    [call] = exported().model_calls
    assert call.attributes["error.type"] == type(raised.value).__name__


async def test_a_batch_is_a_call_for_each_request(litellm, local, model, judged, exported):
    async with ao.Run("worker") as run:
        litellm.batch_completion(GPT, [asking(say(model)) for _ in range(3)], **local)

    assert (len(judged), run.usage.total_tokens, len(exported().model_calls)) == (3, 330, 3)


@pytest.fixture
def new_router(litellm, local, model):
    other = {**local, "model": CLAUDE, "api_base": model.origin}
    deployments = [
        {"model_name": "main", "litellm_params": {**local, "model": GPT}},
        {"model_name": "spare", "litellm_params": other},
    ]
    routers = []

    def new(retries=0):
        fallbacks = [{"main": ["spare"]}]
        routers.append(litellm.Router(deployments, fallbacks=fallbacks, num_retries=retries))
        return routers[-1]

    yield new
    for router in routers:
        ao.uninstrument(router)
        router.discard()


@pytest.mark.parametrize(("a", "stream"), [("", False), ("a", False), ("a", True)])
async def test_each_attempt_of_a_router_is_a_call(a, stream, new_router, model, exported):
    script = model.script(Fail(500, once=True), Say("ok", tokens=TOKENS))
    router, other = ao.instrument(new_router()), new_router()
    await finished(getattr(router, f"{a}completion")("main", asking(script), stream=stream))
    await finished(getattr(other, f"{a}completion")("main", asking(say(model))))

    seen = exported()
    calls = sorted((call.name, outcome(call)) for call in seen.model_calls)
    assert calls == [("chat claude-sonnet-4-5", "ok"), ("chat gpt-4o-mini", "error")]
    assert seen.metric_tokens() == TOKENS


@both_ways
@pytest.mark.parametrize("phase", ["before", "after"])
async def test_a_router_neither_retries_nor_falls_back_from_a_refusal(
    a, phase, new_router, model, exported
):
    script, rules = model.script(*[Say("no")] * 4), ao.Hooks()
    getattr(rules, phase)(ao.ModelCall)(lambda call: False)
    router = ao.instrument(new_router(retries=1), hooks=rules)
    with pytest.raises(ao.Reject):
        await finished(getattr(router, f"{a}completion")("main", asking(script)))

    assert [outcome(call) for call in exported().model_calls] == ["rejected"]
    assert len(script.requests) == (phase == "after")


async def test_a_callbacks_request_is_a_call_of_its_own(
    litellm, local, model, judged, exported, monkeypatch
):
    """A failure is reported while the call is still open."""
    scripts = [say(model)]

    def on_failure(*_):
        while scripts:
            litellm.completion("openai/gpt-4o", asking(scripts.pop()), **local)

    monkeypatch.setattr(litellm, "failure_callback", [on_failure])
    with pytest.raises(litellm.BadRequestError), ao.Run("worker"):
        litellm.completion(GPT, asking(model.script(Fail())), **local)

    seen = exported()
    assert [name for _, name in judged] == ["gpt-4o-mini", "gpt-4o"]
    assert sorted(map(outcome, seen.model_calls)) == ["error", "ok"]


async def test_the_logging_worker_keeps_no_run_alive(litellm, local, model, monkeypatch):
    class Payload:
        pass

    logged = threading.Event()

    async def on_success(*_):
        logged.set()

    async def work():
        async with ao.Run("worker") as run:
            run.state["payload"] = payload = Payload()
            await litellm.acompletion(GPT, asking(say(model)), mock_response="Hi", **local)
        return weakref.ref(payload)

    monkeypatch.setattr(litellm, "_async_success_callback", [on_success])
    payload = await asyncio.create_task(work())
    assert await asyncio.to_thread(logged.wait, 60)
    for _ in range(10):  # The job's tasks end one after another.
        await asyncio.sleep(0)
    gc.collect()
    assert payload() is None


async def test_without_any_inner_seam_a_request_still_counts(litellm, local, model, monkeypatch):
    adapter, resolve = Adapter.loaded["litellm"], Seam.resolve
    paths = {seam.path for route in adapter.choice.routes for seam in route.seams}
    public = {path for path in paths if path.startswith("litellm:") and "retries" not in path}
    try:
        for path in sorted(paths - public):
            monkeypatch.setattr(Seam, "resolve", lambda s, path=path: s.path != path and resolve(s))
            adapter.choose_routes()
            async with ao.Run("worker") as run:
                litellm.completion(GPT, asking(say(model)), **local)
            assert run.usage.total_tokens == 110, path
    finally:
        monkeypatch.undo()
        adapter.choose_routes()


@pytest.fixture
def media():
    """Options for a server whose one answer does for an image, for speech and for a ranking."""
    ranking = {"id": "1", "results": [{"index": 0, "relevance_score": 1}], "meta": {}}
    body = json.dumps({"created": 1, "data": [{"b64_json": "AA=="}], **ranking}).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(400 if "/broken/" in self.path else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield {"api_base": f"http://127.0.0.1:{server.server_port}", "api_key": "unused"}
        server.shutdown()


@both_ways
async def test_images_speech_and_rankings_count_once_as_unpriced(a, litellm, media, exported):
    def send(name, *args, **options):
        return settled(getattr(litellm, a + name)(*args, **media | options))

    async with ao.Run("worker"):
        await send("image_generation", prompt="A cat", model="openai/dall-e-3")
        await send("speech", "openai/tts-1", input="Hi", voice="alloy")
        await send("rerank", "cohere/rerank-v3.5", "Hi", ["Hello"])
        with pytest.raises(Exception, match="400"):
            await send(
                "speech",
                "openai/tts-1",
                input="Hi",
                voice="alloy",
                api_base=f"{media['api_base']}/broken",
            )

    seen = exported()
    for name in ("dall-e-3", "tts-1", "rerank-v3.5"):
        assert seen.count("agent_otel.unpriced.calls", gen_ai_request_model=name) == 1


@both_ways
async def test_text_that_we_cannot_read_does_not_pass_a_guard(a, litellm, media, judged, crashes):
    with pytest.raises(ao.HookError, match="generate_content"), ao.Run("worker"):
        await settled(
            getattr(litellm.google_genai, f"{a}generate_content")(
                "gemini/gemini-2.5-flash", [], **media
            )
        )
    crashes.clear()
