"""Attaches to smolagents, through its public names only.

- Tool guards judge each tool and managed agent that a `CodeAgent`'s code calls, but not the rest of
  that code. A rejection is raised in the code as `PermissionError`.
- With a remote executor, tool calls and the final answer are not seen, so a guard of tool calls or
  steps refuses the run.
- `final_answer` is no tool call: it ends a final `Step`. A planning call is a step of its own.
- If a `ToolCallingAgent`'s argument names a variable of the agent's state, guards see the name.
- Model calls do not name their provider. This adapter does not record one that a hook of another
  model call makes.
"""

from dataclasses import replace
from functools import partial
from inspect import signature

import smolagents as smol
from smolagents.models import ChatMessageToolCallStreamDelta as ToolCallDelta

from agent_otel import ModelCall, Run, Step, Stop, ToolCall, Usage, kit

from . import SMOLAGENTS


class SmolRun(kit.ActiveRun):
    carrier = kit.Halt  # smolagents would show a hook's exception to the model, and carry on.


class Result(kit.Format):
    def read(self, run, result):
        return kit.Reading(result.output if isinstance(result, smol.RunResult) else result)

    def read_error(self, run, error):
        is_interrupted = getattr(run.instance, "interrupt_switch", False)
        return kit.Reading(failure=Stop("interrupted", by="interrupt") if is_interrupted else None)

    def write(self, run, output, result):
        return replace(result, output=output) if isinstance(result, smol.RunResult) else output


class Events(kit.StreamFormat):
    read_error = Result.read_error

    def read_chunk(self, run, event):
        return kit.Reading(event.output) if isinstance(event, smol.FinalAnswerStep) else None

    def is_done(self, run):
        return run.output is not None


class Reply(kit.Format):
    def read(self, call, message):
        used = message.token_usage
        is_known = used and used.total_tokens  # A stream that reports no usage adds up to zero.
        usage = Usage(used.input_tokens, used.output_tokens) if is_known else None
        return kit.Reading(message, usage=usage)


class Deltas(kit.ResponseStream):
    join = staticmethod(smol.models.agglomerate_stream_deltas)

    def read(self, call, held):
        return Reply().read(call, self.join(self.chunks))

    def split(self, message):
        calls = enumerate(message.tool_calls or ())
        deltas = [ToolCallDelta(index, call.id, call.type, call.function) for index, call in calls]
        return [smol.models.ChatMessageStreamDelta(message.content, deltas, message.token_usage)]


class ToolResult(kit.Format):
    def read_error(self, call, error):
        if call.instance is None:
            return kit.Reading(failure=kit.UnknownTool())
        return kit.Reading(failure=error.__cause__) if isinstance(error, smol.AgentError) else None


class CodeResult(kit.Format):
    def write_error(self, call, text):
        raise PermissionError(text)  # The model's code would take a string for the tool's result.


def run(original, agent, task, stream=False, *args, **kwargs):
    def send(run):
        executor = getattr(agent, "python_executor", None)
        if executor and not isinstance(executor, smol.LocalPythonExecutor):
            kit.refuse_unseen("the tool calls and the answer of a remote executor", ToolCall, Step)
        return original(agent, run.input, stream, *args, **kwargs)

    active = ADAPTER.begin_run(agent, agent.name or agent.agent_name, task)
    return active and kit.Call(active, active.run, send, Events() if stream else Result())


def ask(original, model, messages, *args, **kwargs):
    if not (active := SmolRun.current()) or isinstance(kit.current(), ModelCall):
        return None  # As when a subclass calls `super().generate`: that is one call.
    if kit.current() is active.run:  # Else a tool or a hook is asking.
        messages = active.begin_step_sync(messages).messages
    call = ModelCall(model.model_id, None, messages)
    is_stream = original.__name__ == "generate_stream"
    form = Deltas(active.hooks_for(ModelCall), is_live=True) if is_stream else Reply()
    return kit.Call(active, call, lambda op: original(model, op.messages, *args, **kwargs), form)


def finish(active, answer):
    step = active.step
    if reason := active.finish_step_sync(answer, final=True):
        raise smol.AgentError(reason, active.run.instance.logger)  # The model reads it.
    return step.output if step else answer


def use_tool(active, name, tool, args, send, form):
    if name == "final_answer":  # It is how the model finishes, so step hooks judge it.
        return finish(active, send(args))
    call = ToolCall(name, args)
    call.instance, call.function = tool, getattr(tool, "forward", None)
    return active.call_sync(call, lambda call: send(call.args), form)


def execute_tool_call(active, original, agent, tool_name, arguments):
    tool = {**agent.tools, **agent.managed_agents}.get(tool_name)
    if tool and not isinstance(arguments, dict):
        arguments = by_name(tool, arguments)
    send = partial(original, agent, tool_name)
    return use_tool(active, tool_name, tool, arguments, send, ToolResult())


def send_tools(active, original, executor, tools):
    def call(name, active, tool, /, *args, **kwargs):
        args = by_name(tool, *args, **kwargs)
        return use_tool(active, name, tool, args, lambda args: tool(**args), CodeResult())

    guarded = {name: kit.during(SmolRun, partial(call, name))(tools[name]) for name in tools}
    return original(executor, guarded)


def by_name(tool, /, *args, **kwargs):
    """The arguments as the tool will get them. It unpacks a lone dict of its inputs."""
    if len(args) == 1 and not kwargs and isinstance(args[0], dict) and {*args[0]} <= {*tool.inputs}:
        return args[0]
    parameters = signature(getattr(tool, "forward", tool)).parameters
    names = [name for name in parameters if name in tool.inputs] or list(tool.inputs)
    return dict(zip(names[: len(args)], args, strict=True), **kwargs)


def out_of_steps(active, original, *args, **kwargs):
    reply, step = original(*args, **kwargs), active.step
    if not active.finish_step_sync(reply, final=True):  # The kit raises a veto as the run ends.
        kit.record(active.run, kit.at_step_limit())
    return step.output if step else reply


class SmolagentsAdapter(kit.Adapter):
    def accepts(self, target):
        return isinstance(target, smol.MultiStepAgent)

    def features(self):
        def seam(path, handler):
            return kit.Seam(f"smolagents:{path}", kit.during(SmolRun, handler))

        def wrap_models(patches):
            for method in ("generate", "generate_stream"):
                patches.patch_subclasses(smol.Model, method, self.intercept(ModelCall, ask))

        runs = kit.Seam("smolagents:MultiStepAgent.run", self.intercept(Run, run), ("task",))
        models = kit.Route([kit.Seam("smolagents:Model.generate")], install=wrap_models)
        tools = [
            seam("ToolCallingAgent.execute_tool_call", execute_tool_call),
            seam("LocalPythonExecutor.send_tools", send_tools),
        ]
        limit = seam("MultiStepAgent.provide_final_answer", out_of_steps)
        return [
            kit.Feature("runs", [kit.Route([runs])], sees=(Run,)),
            kit.Feature("model calls", [models], sees=(ModelCall, Step)),
            kit.Feature("tool calls", [kit.Route(tools)], sees=(ToolCall, Step)),
            kit.Feature("the answer at the step limit", [kit.Route([limit])], sees=(Step,)),
        ]


ADAPTER = SmolagentsAdapter(SMOLAGENTS, SmolRun)
