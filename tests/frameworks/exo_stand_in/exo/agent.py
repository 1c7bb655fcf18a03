import asyncio
import json

from exo.tool_context import ToolContext
from exo.types import Action, AgentOutput, AssistantMessage, ToolResult, UserMessage


class AgentError(Exception):
    pass


def parse_tool_arguments(calls):
    return [
        Action(tool_call_id=call.id, tool_name=call.name, arguments=json.loads(call.arguments))
        for call in calls
    ]


class Agent:
    hook_manager = None

    def __init__(self, *, name, model, tools, max_steps, memory, context, **options):
        self.name, self.max_steps = name, max_steps
        self._person = options.get("human_input_handler")
        self.planning_enabled = options.get("planning_enabled", False)
        self.model = model
        self.provider_name, self.model_name = model.split(":")
        self.tools = {tool.name: tool for tool in tools}

    async def run(self, input, *, messages=None, provider=None, max_retries=3):
        return await self._run_inner(input, provider=provider, max_retries=max_retries)

    async def _run_inner(self, input, *, provider, max_retries):
        history = [UserMessage(content=input)]
        for _ in range(self.max_steps):
            output = await self._call_llm(history, list(self.tools), provider, max_retries)
            if not output.tool_calls:
                break
            history.append(AssistantMessage(content=output.text, tool_calls=output.tool_calls))
            try:
                actions = parse_tool_arguments(output.tool_calls)
            except ValueError as error:
                history += [
                    ToolResult(tool_call_id=call.id, tool_name=call.name, error=str(error))
                    for call in output.tool_calls
                ]
            else:
                history += await self._execute_tools(actions)
        return output

    async def _call_llm(self, msg_list, tool_schemas, provider, max_retries):
        for attempts_left in reversed(range(max_retries)):
            try:
                response = await provider.complete(msg_list, tools=tool_schemas)
            except Exception as error:
                if not attempts_left:
                    raise AgentError("the model failed") from error
            else:
                break
        return AgentOutput(text=response.content, tool_calls=response.tool_calls)

    async def _execute_tools(self, actions):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._execute(action)) for action in actions]
        return [task.result() for task in tasks]

    async def _execute(self, action):
        ids = {"tool_call_id": action.tool_call_id, "tool_name": action.tool_name}
        try:
            tool, args = self.tools[action.tool_name], dict(action.arguments)
            if tool._tool_context_param:
                args[tool._tool_context_param] = ToolContext(self._person)
            return ToolResult(**ids, content=await tool.execute(**args))
        except BaseException as error:
            return ToolResult(**ids, error=str(error))
