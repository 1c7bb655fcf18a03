"""A planner, a critic and an executor: how to instrument a loop, and how to obey its hooks.

Each part follows one pattern. Describe the work as an operation, hand it the body with `call`, and
read inputs and results from the operation, because a hook may have rewritten them.
"""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import agent_otel as ao

from . import prompts
from .critic import Critic, read_plan
from .models import Message, Model, join_chunks
from .scripted import ScriptedModel
from .tools import Toolbox
from .workspace import Workspace

_MAX_PARALLEL_TOOLS = 8


class ReferenceAgent:
    """Answers questions about the folder `workspace`, with a scripted model unless given one.

    `hooks` apply to this agent, and to its sub-agent unless `sub_agent_inherits` is false.
    """

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        *,
        model: Model | None = None,
        hooks: object = None,
        name: str = "reference",
        read_only: bool = False,
        max_plans: int = 3,
        max_steps: int = 12,
        sub_agent_inherits: bool = True,
    ) -> None:
        if min(max_plans, max_steps) < 1:
            raise ao.ConfigError("max_plans and max_steps must be 1 or more")
        self.name = name
        self.model = model or ScriptedModel()
        self._max_plans, self._max_steps = max_plans, max_steps
        self._sub_agent_inherits = sub_agent_inherits

        folder = Workspace(workspace)
        writing = [] if read_only else [folder.write_file]
        self._reader_tools = Toolbox(folder.read_file)
        self._tools = Toolbox(
            folder.list_files, folder.read_file, folder.search, self._ask_reader, *writing
        )
        plugins = hooks if isinstance(hooks, list | tuple) else [] if hooks is None else [hooks]
        self.hooks = ao.Hooks(Critic(self._tools), *plugins)

    def run(self, task: str, *, session_id: str | None = None, user_id: str | None = None) -> str:
        """The answer. Raises `Reject` if no plan is accepted, and `Stop` at a limit."""
        run = ao.Run(
            self.name,
            input=task,
            session_id=session_id,
            user_id=user_id,
            instance=self,
            hooks=self.hooks,
        )
        run.call(self._solve)
        return run.text

    def _solve(self, run: ao.Run) -> str:
        steps = self._plan(run.input)
        return self._execute(prompts.executor(run.input, steps), self._tools)

    def _plan(self, task: str) -> list[str]:
        """Plan until the `after(Plan)` hooks, the critic among them, have no objection."""
        messages = prompts.planner(task, self._tools)

        def draft(plan: ao.Plan) -> str:
            text: str = self._ask(messages)["content"]
            plan.reasoning, plan.steps = read_plan(text)
            return text

        for _ in range(self._max_plans):
            plan = ao.Plan()
            try:
                plan.call(draft)
                return plan.steps
            except ao.Reject as rejection:
                if plan.outcome != "rejected":
                    raise  # It was meant for something inside the plan, such as its model call.
                last = rejection
                if rejection.final:
                    break
                messages += prompts.plan_again(plan.text, rejection.reason)
        # A new Reject, since each marks only the operation that it was raised for.
        raise ao.Reject(f"no plan was accepted: {last.reason}", by=last.by, final=True)

    def _execute(self, history: list[Message], tools: Toolbox) -> str:
        """Take steps until the model answers without a tool, and no hook objects."""
        said: list[Message] = []

        def take(step: ao.Step) -> str:
            reply = self._ask(step.messages, tools)
            requests = reply.get("tool_calls") or []
            said[:] = [reply, *self._use_tools(requests, tools)]
            step.final = not requests
            return str(reply["content"])

        for _ in range(self._max_steps):
            # A copy, so that a message which a hook adds at each step does not pile up.
            step = ao.Step(messages=list(history))
            said.clear()
            objection = []
            try:
                step.call(take)
                if step.final:
                    return step.text
            except ao.Reject as rejection:
                if step.outcome != "rejected":
                    raise
                if rejection.final:
                    raise ao.Reject(rejection.reason, by=rejection.by, final=True) from None
                objection = [{"role": "user", "content": rejection.reason}]
            if said and (step.text or not step.final):  # Servers refuse an empty message.
                history += [{**said[0], "content": step.text}, *said[1:]]
            history += objection
        raise ao.Stop(f"no answer after {self._max_steps} steps", by="step_limit")

    def _ask(self, messages: list[Message], tools: Toolbox | None = None) -> Message:
        """One streamed model call."""
        model = self.model

        def stream(call: ao.ModelCall) -> Message:
            chunks = []
            for chunk in model.stream(call.messages, tools.schemas if tools else []):
                call.record(chunk)  # Time to first chunk, tokens, the model that answered.
                if (cost := (chunk.get("usage") or {}).get("cost")) is not None:
                    call.cost = cost  # A stated price wins over the listed one.
                chunks.append(chunk)
            return join_chunks(chunks)

        call = ao.ModelCall(
            model.name, model.provider, messages=list(messages), attributes=model.attributes
        )
        output = call.call(stream)
        # A hook may have put plain text in place of the message.
        rest = output if isinstance(output, dict) else {}
        return {**rest, "role": "assistant", "content": call.text}

    def _use_tools(self, requests: list[Message], tools: Toolbox) -> list[Message]:
        use = partial(self._use_tool, tools=tools)
        names = [request["function"]["name"] for request in requests]
        if len(names) < 2 or "write_file" in names:  # Around a write, order matters.
            return [use(request) for request in requests]
        with ThreadPoolExecutor(_MAX_PARALLEL_TOOLS) as pool:
            # Without `bind`, a worker thread would not know which step it works for.
            return list(pool.map(ao.bind(use), requests))

    def _use_tool(self, request: Message, tools: Toolbox) -> Message:
        """One tool call. If it is rejected or fails, the model is told why."""
        failures: list[Exception] = []

        def use(call: ao.ToolCall) -> str:
            try:
                return tools.use(call.name, call.args)
            except Exception as error:
                failures.append(error)
                raise

        function = request["function"]
        call = ao.ToolCall(function["name"], function["arguments"], call_id=request["id"])
        try:
            call.call(use)
            result = call.text
        except Exception as error:
            if call.outcome == "rejected":
                result = prompts.rejected(error)
            elif call.outcome == "error" and error in failures:
                result = prompts.failed(error)
            else:
                raise  # A Stop for this run, or a broken guard: neither is the model's to solve.
        return {"role": "tool", "tool_call_id": request["id"], "content": result}

    def _ask_reader(self, path: str, question: str) -> str:
        """Have an assistant read one file and answer a question about it."""
        # A run opened inside another operation is a sub-agent, in the same trace and session.
        run = ao.Run("reader", input=question, instance=self, inherit=self._sub_agent_inherits)
        run.call(lambda run: self._execute(prompts.reader(run.input, path), self._reader_tools))
        return run.text
