"""Chains, and models and tools that are called outside any graph."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.load import dumpd
from langchain_core.messages import trim_messages
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import (
    ConfigurableField,
    Runnable,
    RunnableLambda,
    RunnableParallel,
    RunnablePassthrough,
)
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

import agent_otel as ao
from agent_otel.testing import capture
from tests.frameworks.exported import outcome
from tests.frameworks.tools import ANSWER, one_call
from tests.support.model_script import REQUEST_MODEL, Say
from tests.support.otlp_receiver import OtlpReceiver, clean_env

pytestmark = pytest.mark.usefixtures("driver")

PROMPT = ChatPromptTemplate([("user", "{text}")])
CHAT = f"chat {REQUEST_MODEL}"


class Verdict(BaseModel):
    is_fine: bool


@pytest.fixture
def chain(driver):
    return PROMPT | driver.chat_model() | StrOutputParser()


def refusing(kind):
    hooks = ao.Hooks()
    hooks.before(kind, name="refuse")(lambda op: False)
    return hooks


def names(seen):
    return [span.name for span in seen.spans]


async def once(value):
    yield value


async def call(runnable, how, given):
    match how:
        case "invoke":
            return runnable.invoke(input=given)
        case "ainvoke":
            return await runnable.ainvoke(given)
        case "stream":
            return "".join(runnable.stream(given))
        case "astream":
            return "".join([chunk async for chunk in runnable.astream(given)])
        case "batch":
            return runnable.batch([given])[0]
        case "abatch":
            return (await runnable.abatch([given]))[0]
        case "batch_as_completed":
            return dict(runnable.batch_as_completed([given]))[0]
        case "transform":
            return "".join(runnable.transform(iter([given])))
        case "atransform":
            return "".join([chunk async for chunk in runnable.atransform(once(given))])
    events = [event async for event in runnable.astream_events(given)]
    return events[-1]["data"]["output"]


WAYS = ["invoke", "ainvoke", "stream", "astream", "batch", "abatch", "batch_as_completed"]
WAYS += ["transform", "atransform", "astream_events"]


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("is_everywhere", [False, True])
async def test_a_chains_call_is_one_run(model, exported, chain, how, is_everywhere):
    named, hooks, texts = chain.with_config(run_name="summarise"), ao.Hooks(), []
    hooks.on_end(ao.Run)(lambda run: texts.append(run.text))
    ao.instrument(None if is_everywhere else named, hooks=hooks)
    script = model.script(Say(ANSWER))
    assert await call(named, how, {"text": script.prompt}) == ANSWER

    seen = exported()
    assert names(seen) == ["invoke_workflow summarise", CHAT]
    assert seen.ancestors(seen.spans[1]) == seen.spans[:1]
    assert seen.span_tokens() == seen.metric_tokens() == script.total
    assert seen.count("agent_otel.runs") == len(texts) == 1
    assert ANSWER in texts[0] or how == "batch_as_completed"


@pytest.mark.parametrize("how", ["invoke", "astream", "transform", "atransform"])
async def test_a_guard_rewrites_a_chains_input(model, chain, how):
    script, hooks = model.script(Say(ANSWER)), ao.Hooks()

    @hooks.before(ao.Run)
    def rewrite(run):
        run.input = {"text": run.input["text"].replace("secret", script.prompt)}

    assert await call(ao.instrument(chain, hooks=hooks), how, {"text": "secret"}) == ANSWER


def test_a_chains_config_gives_its_session_and_labels(model, chain):
    config = {"metadata": {"tenant": "acme"}, "configurable": {"session_id": 7}}
    with capture(labels=["tenant"]) as seen:
        ao.instrument(chain).invoke({"text": model.script(Say(ANSWER)).prompt}, config)
    assert seen.metric("agent_otel_runs_total", tenant="acme") == 1
    assert {span.attributes["gen_ai.conversation.id"] for span in seen.spans} == {"7"}


COPIES = {
    "with_config": lambda r: r.with_config(tags=["a"]).with_config(tags=["b"]),
    "bind": lambda r: r.bind(),
    "with_retry": lambda r: r.with_retry(stop_after_attempt=1),
    "left": lambda r: r | RunnablePassthrough() | RunnablePassthrough(),
    "right": lambda r: RunnablePassthrough() | r,
    "right of a sequence": lambda r: RunnablePassthrough() | RunnablePassthrough() | r,
    "right of a function": lambda r: (lambda text: text) | r,
    "in a parallel": lambda r: RunnableParallel(answer=r),
    "model_copy": lambda r: r.model_copy(),
}
MODEL_COPIES = {
    "bind_tools": lambda r: r.bind_tools([Verdict]),
    "with_structured_output": lambda r: r.with_structured_output(Verdict),
    "configurable_fields": lambda r: r.configurable_fields(
        temperature=ConfigurableField("heat")
    ).with_config(configurable={"heat": 0.5}),
}


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        *((kind, how) for kind in ("chain", "model", "binding") for how in COPIES),
        *(("model", how) for how in MODEL_COPIES),
        ("binding", "bind_tools"),
        ("binding", "with_structured_output"),
    ],
)
def test_a_copy_keeps_its_guards_alone_and_in_a_run(driver, model, kind, how):
    chat, script = driver.chat_model(), model.script(Say(ANSWER))
    original = {"chain": chat | StrOutputParser(), "model": chat, "binding": chat.bind()}[kind]
    copied = (COPIES | MODEL_COPIES)[how](ao.instrument(original, hooks=refusing(ao.ModelCall)))
    for use in (copied.invoke, lambda text: list(copied.stream(text))):
        for attempt in (use, ao.agent(name="outer")(use)):
            with pytest.raises(ao.Reject):
                attempt(script.prompt)
    assert script.requests == []


def test_two_chains_that_are_joined_keep_the_hooks_of_both(chain, model):
    seen, first, second = [], ao.Hooks(), ao.Hooks()
    first.on_end(ao.Run)(lambda run: seen.append("first"))
    second.on_end(ao.Run)(lambda run: seen.append("second"))
    ending = ao.instrument(RunnablePassthrough() | str.upper, hooks=second)
    (ao.instrument(chain, hooks=first) | ending).invoke({"text": model.script(Say("a")).prompt})
    assert seen == ["first", "second"]


def test_an_instrumented_runnable_is_equal_to_its_original_and_can_be_copied(driver):
    plain, watched = (PROMPT | StrOutputParser() for _ in range(2))
    ao.instrument(watched, hooks=refusing(ao.Run))
    assert (watched, dumpd(watched)) == (plain, dumpd(plain))
    assert watched.model_dump() == plain.model_dump()
    for copied in (copy.deepcopy(watched), pickle.loads(pickle.dumps(watched))):
        with pytest.raises(ao.Reject):
            copied.invoke({"text": "a"})
        ao.uninstrument(copied)
    ao.uninstrument(watched)


def test_only_a_chain_that_does_work_is_a_run_unasked(driver, model, tools, exported):
    ao.instrument()
    chat, script = driver.chat_model(), model.script(Say("a"), Say("b"), Say("c"))
    (PROMPT | (lambda value: value.to_string()) | StrOutputParser()).invoke({"text": "a"})
    trim_messages(max_tokens=5, token_counter=len).invoke([("user", "a")])
    chat.bind_tools([Verdict]).with_retry().invoke(script.prompt)
    options = driver.client_options()
    init_chat_model(f"openai:{REQUEST_MODEL}", configurable_fields=["model"], **options).invoke(
        script.prompt
    )
    tool(tools.add).invoke({"a": 1, "b": 2})

    class Own(Runnable):
        def invoke(self, question, config=None):
            return chat.invoke(question)

    Own().invoke(question=script.prompt)

    seen = exported()
    assert names(seen) == [CHAT, CHAT, "execute_tool add", "invoke_workflow Own", CHAT]
    assert seen.metric_tokens() == script.total


def test_an_instrumented_model_or_tool_is_a_run_only_by_itself(driver, model, tools, exported):
    hooks, judged = ao.Hooks(), []
    hooks.before(ao.ModelCall, ao.ToolCall)(lambda op: judged.append(op.name))
    chat = ao.instrument(driver.chat_model(), hooks=hooks)
    add = ao.instrument(tool(tools.add), hooks=hooks)
    list(chat.stream(model.script(Say(ANSWER)).prompt))
    assert add.invoke({"a": 1, "b": 2}) == "the sum is 3"
    assert names(exported()) == [
        *("invoke_workflow ChatOpenAI", CHAT),
        *("invoke_workflow add", "execute_tool add"),
    ]
    exported.forget()

    agent = ao.instrument(create_agent(chat, [add], name="worker"))
    driver.run_sync(agent, one_call(model, "add", a=1, b=2).prompt)
    assert names(exported()) == ["invoke_agent worker", CHAT, "execute_tool add", CHAT]
    assert judged == [REQUEST_MODEL, "add", REQUEST_MODEL, "add", REQUEST_MODEL]


@pytest.mark.parametrize("has_hooks", [False, True])
@pytest.mark.parametrize("is_node", [False, True])
def test_a_chain_in_a_run_is_an_agent_only_with_its_own_hooks(
    model, exported, chain, has_hooks, is_node
):
    chain.name = "inner"
    ao.instrument(chain, hooks=ao.policies.budget(steps=9) if has_hooks else None)
    if is_node:
        graph = StateGraph(dict).add_node("ask", chain | (lambda text: {"text": text}))
        outer = ao.instrument(graph.add_edge(START, "ask").compile(name="outer")).invoke
    else:
        outer = ao.agent(name="outer")(lambda given: chain.invoke(given))
    outer({"text": model.script(Say(ANSWER)).prompt})

    seen = exported()
    [chat] = seen.model_calls
    assert chat.attributes["gen_ai.agent.name"] == ("inner" if has_hooks else "outer")
    assert (seen.count("agent_otel.runs"), len(seen.traces)) == (1 + has_hooks, 1)


def test_calls_in_the_apps_own_agent_are_seen_once(driver, model, tools, exported):
    ao.instrument(RunnableLambda(print))
    chat, add = driver.chat_model(), tool(tools.add)
    script = model.script(Say("a"), Say("b"), Say("c"))

    with ao.Run("own", hooks=refusing(ao.match(ao.ToolCall, "lookup"))):
        chat.invoke(script.prompt)
        with ao.ModelCall(REQUEST_MODEL) as around:
            around.record(chat.invoke(script.prompt))
        answer = chat.invoke(script.prompt)
        with ao.ModelCall(REQUEST_MODEL) as afterwards:
            afterwards.record(answer)
        add.invoke({"a": 1, "b": 2})
        ao.ToolCall("add").call(lambda _: add.invoke({"a": 3, "b": 4}))
        assert "rejected" in tool(tools.lookup).invoke({"key": "k"})
    chat.invoke(model.script(Say("unseen")).prompt)

    seen = exported()
    assert seen.metric_tokens() == seen.span_tokens() == script.total
    assert [outcome(span) for span in seen.tool_calls] == ["ok", "ok", "rejected"]
    assert tools.ran == [("add", 1, 2), ("add", 3, 4)]


@pytest.mark.parametrize("kind", [ao.Run, ao.ModelCall])
def test_a_hook_that_runs_a_chain_is_not_set_off_by_it(driver, model, exported, chain, kind):
    script, hooks, judged = model.script(Say("fine"), Say(ANSWER)), ao.Hooks(), []
    judge = PROMPT | driver.chat_model()
    ao.instrument(judge, hooks=ao.policies.budget(steps=9))

    @hooks.before(kind)
    def ask_a_judge(op):
        judged.append(judge.invoke({"text": script.prompt}).text)

    assert ao.instrument(chain, hooks=hooks).invoke({"text": script.prompt}) == ANSWER
    assert judged == ["fine"]
    assert exported().metric_tokens() == script.total


APP = """
import sys
from importlib import metadata

class NoLangGraph:
    def find_spec(name, path=None, target=None):
        if name.startswith("langgraph"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoLangGraph)
installed = metadata.version
metadata.version = lambda name: installed("absent" if name == "langgraph" else name)

from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import chain

@chain
def greet(text):
    return FakeListChatModel(responses=["hello"]).invoke(text).text

print(greet.invoke("hi"))
"""


def test_an_untouched_program_without_langgraph_is_seen(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    command = [sys.executable, "-m", "agent_otel", "run", tmp_path / "app.py"]
    with OtlpReceiver() as receiver:
        environment = clean_env(**receiver.variables)
        root = Path(ao.__file__).parents[1]
        done = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
        assert (done.stdout, done.stderr) == ("hello\n", "")
        assert sorted(span.name for span in receiver.spans) == ["chat", "invoke_workflow greet"]
