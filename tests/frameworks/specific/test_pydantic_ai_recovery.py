"""Runs that DBOS and Prefect resume from recorded results, and the engines that we do not know."""

import uuid
from dataclasses import replace

import pytest
from pydantic_ai import Agent

import agent_otel as ao
from tests.frameworks.tools import ANSWER, endless
from tests.support.model_script import Call, Say, Use

pytestmark = [
    pytest.mark.filterwarnings("ignore:`(DBOS|Prefect)Agent` is deprecated"),
    pytest.mark.timeout(900),  # Prefect's server is slow to start.
]


@pytest.fixture
def operations(pipeline):
    """Replaces the check that what starts has ended: a replay is known only by its result."""

    class Unchecked:
        async def all_ended(self):
            pass

    yield Unchecked()
    ao.hooks.clear()


class Dbos:
    def __init__(self, folder):
        from dbos import DBOS

        url = f"sqlite:///{folder}/dbos.sqlite"
        DBOS(config={"name": "test", "system_database_url": url, "enable_otlp": False})

    def durable(self, model, tool, is_deprecated=False, durability=None):
        from dbos import DBOS
        from pydantic_ai.durable_exec import dbos

        options = {"name": "worker", "tools": [DBOS.step()(tool)]}
        if is_deprecated:
            return dbos.DBOSAgent(Agent(model, **options))
        return Agent(model, capabilities=[durability or dbos.DBOSDurability()], **options)

    async def run_twice(self, work):
        """The second time, from the steps that the first recorded."""
        from dbos import DBOS, SetWorkflowID

        @DBOS.workflow()
        async def workflow():
            return await work()

        DBOS.launch()
        with SetWorkflowID(first := str(uuid.uuid4())), pytest.raises(Interrupted):
            await workflow()
        return await self.recover(first)

    async def recover(self, first):
        from dbos import DBOS

        steps = await DBOS.list_workflow_steps_async(first)
        past_them = max(step["function_id"] for step in steps) + 1
        return await (await DBOS.fork_workflow_async(first, past_them)).get_result()

    def close(self):
        from dbos import DBOS

        DBOS.destroy(destroy_registry=True)


class Prefect:
    def durable(self, model, tool, is_deprecated=False):
        from pydantic_ai.durable_exec import prefect

        if is_deprecated:
            return prefect.PrefectAgent(Agent(model, name="worker", tools=[tool]))
        return Agent(model, name="worker", tools=[tool], capabilities=[prefect.PrefectDurability()])

    async def run_twice(self, work):
        from prefect import flow

        @flow(retries=1)
        async def retried():
            return await work()

        return await retried()


class Interrupted(Exception):
    pass


@pytest.fixture(scope="module")
def prefect_server(tmp_path_factory):
    settings = {
        "PREFECT_HOME": str(tmp_path_factory.mktemp("prefect")),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "PREFECT_LOGGING_TO_API_ENABLED": "false",
        "PREFECT_SERVER_UI_ENABLED": "false",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        from prefect.testing.utilities import prefect_test_harness

        with prefect_test_harness(server_startup_timeout=600):  # It listens on loopback.
            yield


@pytest.fixture
def dbos(tmp_path):
    engine = Dbos(tmp_path)
    yield engine
    engine.close()


@pytest.fixture
def prefect(prefect_server):
    return Prefect()


@pytest.fixture(params=["dbos", "prefect"])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def add(ran):
    seen = ran.append

    async def add(a: int, b: int) -> str:
        """Add two numbers."""
        seen(a)
        return f"the sum is {a + b}"

    return add


@pytest.mark.parametrize(
    ("engine", "is_deprecated"),
    [("dbos", False), ("dbos", True), ("prefect", False)],
    indirect=["engine"],
)
async def test_a_guard_holds_and_a_replay_counts_nothing(
    engine, driver, model, add, ran, exported, is_deprecated
):
    hooks, answers = ao.Hooks(), []
    hooks.before(ao.ToolCall)(lambda call: call.args["a"] != 13)
    agent = ao.instrument(engine.durable(driver.chat_model(), add, is_deprecated), hooks=hooks)
    ao.instrument()  # So that a request would be seen even if its step lost the run's context.
    script = model.script(Use(Call("add", a=1, b=2)), Use(Call("add", a=13, b=4)), Say(ANSWER))

    async def work():
        answers.append((await agent.run(script.prompt)).output)
        if len(answers) == 1:
            raise Interrupted

    await engine.run_twice(work)
    assert answers == [ANSWER, ANSWER]
    assert ran == [1]
    seen = exported()
    assert [len(seen.runs), len(seen.model_calls), len(seen.tool_calls)] == [1, 3, 2]
    assert seen.span_tokens() == seen.metric_tokens() == script.total
    assert seen.count("agent_otel.runs") == seen.count("agent_otel.tool.rejections") == 1
    assert seen.gauge("agent_otel.runs.active") == 0


async def test_the_deprecated_dbos_agents_own_workflow_is_recovered(
    dbos, driver, model, add, ran, exported
):
    from dbos import DBOS, SetWorkflowID

    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(lambda call: call.args["a"] != 13)
    agent = ao.instrument(dbos.durable(driver.chat_model(), add, is_deprecated=True), hooks=hooks)
    script = model.script(Use(Call("add", a=1, b=2)), Use(Call("add", a=13, b=4)), Say(ANSWER))
    DBOS.launch()
    with SetWorkflowID(first := str(uuid.uuid4())):
        await agent.run(script.prompt)

    assert (await dbos.recover(first)).output == ANSWER
    assert ran == [1]
    seen = exported()
    assert [len(seen.runs), len(seen.model_calls), len(seen.tool_calls)] == [1, 3, 2]
    assert seen.metric_tokens() == script.total


async def test_a_budget_holds_on_the_deprecated_prefect_agent(prefect, driver, model, add):
    """Each of its runs is a flow of its own, so a caller's retry replays nothing."""
    agent = prefect.durable(driver.chat_model(), add, is_deprecated=True)
    script = endless(model)
    with pytest.raises(ao.Stop):
        await ao.instrument(agent, hooks=ao.policies.budget(tokens=300)).run(script.prompt)
    assert len(script.served) == 2


async def test_a_budget_counts_what_was_spent_before_the_recovery(
    engine, driver, model, add, exported
):
    hooks, asked = ao.policies.budget(tokens=300), []

    @hooks.before(ao.Step)
    def interrupt_once(step):
        asked.append(step.index)
        if asked == [0, 1]:
            raise ao.Reject("interrupted", final=True)

    agent = ao.instrument(engine.durable(driver.chat_model(), add), hooks=hooks)
    script = endless(model)

    async def work():
        try:
            await agent.run(script.prompt)
        except ao.Reject:
            raise Interrupted from None
        except ao.Stop as stop:
            return stop.reason

    assert "over budget" in await engine.run_twice(work)
    assert len(script.served) == 2
    assert exported().metric_tokens() == script.total


async def test_guards_fail_closed_under_an_untested_engine(dbos, driver, model, add, crashes):
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    class Other(DBOSDurability):
        engine_spec = replace(DBOSDurability.engine_spec, engine_name="Other")

    agent = dbos.durable(driver.chat_model(), add, durability=Other())
    ao.instrument(agent, hooks=ao.policies.budget(tokens=300))
    script = endless(model)

    @DBOS.workflow()
    async def workflow():
        await agent.run(script.prompt)

    DBOS.launch()
    with pytest.raises(ao.HookError, match="under Other"):
        await workflow()
    assert not script.requests
    crashes.clear()
