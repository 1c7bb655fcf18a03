"""What the contract does not reach: `CodeAgent`, managed agents, and smolagents' own options."""

import pytest
from smolagents import (
    AgentError,
    ChatMessage,
    CodeAgent,
    LogLevel,
    Model,
    TokenUsage,
    ToolCallingAgent,
    tool,
)
from smolagents.local_python_executor import CodeOutput, PythonExecutor
from smolagents.models import ChatMessageStreamDelta

import agent_otel as ao


class Scripted(Model):
    def __init__(self, *replies):
        super().__init__(model_id="scripted")
        self.replies, self.told = list(replies), ""

    def generate(self, messages, **options):
        self.told = str(messages)
        return ChatMessage("assistant", self.replies.pop(0), token_usage=TokenUsage(100, 10))

    def generate_stream(self, messages, **options):
        yield ChatMessageStreamDelta(self.generate(messages).content)


@pytest.fixture
def refunded():
    return []


@pytest.fixture
def refund(refunded):
    @tool
    def refund(order: int) -> str:
        """Refund an order.

        Args:
            order: Its number.
        """
        refunded.append(order)
        return "refunded"

    return refund


@pytest.fixture
def ended():
    operations = []
    ao.hooks.on_end()(lambda op: operations.append(op))
    yield operations
    ao.hooks.clear()


def outcomes(ended, kind):
    return [(op.name, op.outcome) for op in ended if isinstance(op, kind)]


def coder(tools, *snippets, name="coder", **options):
    model = Scripted(*(f"<code>{snippet}</code>" for snippet in snippets))
    return CodeAgent(tools, model, name=name, verbosity_level=LogLevel.OFF, **options)


def protect_old_orders():
    hooks = ao.Hooks()

    @hooks.before(ao.ToolCall, "refund")
    def protect(call):
        if call.args["order"] < 1000:
            raise ao.Reject("too old")

    return hooks


@pytest.mark.parametrize("call", ["refund({})", "refund(order={})", "refund(dict(order={}))"])
def test_a_guard_judges_the_calls_in_generated_code(refund, refunded, ended, call):
    agent = coder([refund], call.format(7), f"final_answer({call.format(2000)})")
    assert ao.instrument(agent, hooks=protect_old_orders()).run("Refund.") == "refunded"

    assert refunded == [2000]
    assert "too old" in agent.model.told
    assert outcomes(ended, ao.ToolCall) == [("refund", "rejected"), ("refund", "ok")]
    assert ended[-1].usage == ao.Usage(200, 20)


def test_a_guard_judges_an_argument_that_has_no_name(refund, refunded, ended):
    model = Scripted(
        '{"name": "refund", "arguments": 7}', '{"name": "final_answer", "arguments": "no"}'
    )
    agent = ToolCallingAgent([refund], model, verbosity_level=LogLevel.OFF)
    assert ao.instrument(agent, hooks=protect_old_orders()).run("Refund.") == "no"
    assert (refunded, outcomes(ended, ao.ToolCall)) == ([], [("refund", "rejected")])


def test_generated_code_cannot_catch_a_stop(refund, refunded):
    def enough(call):
        raise ao.Stop("enough")

    hooks = ao.Hooks()
    hooks.before(ao.ToolCall)(enough)
    agent = coder([refund], "try:\n    refund(7)\nexcept:\n    final_answer('caught')")
    with pytest.raises(ao.Stop):
        ao.instrument(agent, hooks=hooks).run("Refund.")
    assert refunded == []


def test_a_managed_agent_is_a_tool_call_under_its_managers_guards(refund, refunded, ended):
    clerk = coder([refund], "refund(7)", "final_answer('no')", name="clerk", description="Helps.")
    manager = coder([], "final_answer(clerk('Refund.'))", managed_agents=[clerk])
    ao.instrument(manager, hooks=protect_old_orders()).run("Delegate.")

    assert refunded == []
    assert outcomes(ended, ao.ToolCall) == [("refund", "rejected"), ("clerk", "ok")]
    assert outcomes(ended, ao.Run) == [("clerk", "ok"), ("coder", "ok")]


class Elsewhere(PythonExecutor):
    """As smolagents' remote executors, it gets tools' source and does not call our objects."""

    def send_tools(self, tools):
        pass

    def send_variables(self, variables):
        pass

    def __call__(self, code_action):
        return CodeOutput("done", "", is_final_answer=True)


def test_a_remote_executor_is_refused_only_under_a_guard_that_it_would_bypass(refund, ended):
    agent = ao.instrument(coder([refund], "refund(7)", executor=Elsewhere()))
    assert agent.run("Refund.") == "done"

    with pytest.raises(ao.HookError, match=r"'protect' cannot judge .* remote executor"):
        ao.instrument(agent, hooks=protect_old_orders()).run("Refund.")

    hooks = ao.Hooks()
    hooks.after(ao.Step, name="review")(lambda step: not step.final)
    with pytest.raises(ao.HookError, match=r"'review' cannot judge .* remote executor"):
        ao.instrument(coder([], "final_answer(1)", executor=Elsewhere()), hooks=hooks).run("Go.")


def test_a_vetoed_answer_does_not_return_at_the_step_limit():
    hooks = ao.Hooks()
    hooks.after(ao.Step)(lambda step: not step.final)
    agent = coder([], "final_answer('wrong')", "wrong again", max_steps=1)
    with pytest.raises(ao.Reject):
        ao.instrument(agent, hooks=hooks).run("Answer.")
    assert agent.model.replies == []


def test_hooks_see_and_rewrite_the_output_of_a_full_result():
    def shout(run):
        run.output = run.output.upper()

    hooks = ao.Hooks()
    hooks.after(ao.Run)(shout)
    agent = ao.instrument(coder([], "final_answer('done')"), hooks=hooks)
    result = agent.run("Answer.", return_full_result=True)
    assert (result.output, result.state) == ("DONE", "success")


@pytest.mark.parametrize("stream", [False, True])
def test_an_interrupted_run_is_stopped(ended, stream):
    agent = coder([], "1", step_callbacks=[lambda step, agent: agent.interrupt()])
    with pytest.raises(AgentError, match="interrupted"):
        list(ao.instrument(agent).run("Count.", stream=stream))
    assert outcomes(ended, ao.Run) == [("coder", "stopped")]


def test_a_stream_without_usage_is_one_call_of_unknown_size_that_around_can_replace(ended):
    async def replace(call, proceed):
        await proceed()
        return ChatMessage("assistant", "<code>final_answer('replaced')</code>")

    hooks = ao.Hooks()
    hooks.around(ao.ModelCall)(replace)
    agent = ao.instrument(coder([], "final_answer('done')", stream_outputs=True), hooks=hooks)
    assert agent.run("Answer.") == "replaced"
    assert [op.usage for op in ended if isinstance(op, ao.ModelCall)] == [ao.Usage()]
