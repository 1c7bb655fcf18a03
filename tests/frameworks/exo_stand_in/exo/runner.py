import asyncio
from types import SimpleNamespace

from exo import models
from exo._internal.call_runner import call_runner, prepare_planned_execution
from exo.agent import parse_tool_arguments
from exo.swarm import Swarm
from exo.types import AssistantMessage, ToolCall, UserMessage


async def run(agent, input, **options):
    if isinstance(agent, Swarm):
        return await agent.run(input, **options)
    return await call_runner(agent, input, **options)


async def _stream(agent, input, *, provider=None):
    if isinstance(agent, Swarm):
        async for event in agent.stream(input, provider=provider):
            yield event
        return
    provider = provider or models.get_provider(agent.model)
    input, _ = await prepare_planned_execution(agent, input, None, provider)
    history = [UserMessage(content=input)]
    for _ in range(agent.max_steps):
        calls = []
        async for chunk in provider.stream(history, tools=list(agent.tools)):
            if chunk.delta:
                yield SimpleNamespace(type="text", text=chunk.delta, agent_name=agent.name)
            # The scripted model sends each call in one piece.
            calls += [
                ToolCall(id=part.id, name=part.name, arguments=part.arguments)
                for part in chunk.tool_call_deltas
            ]
        if not calls:
            return
        yield SimpleNamespace(type="tool_call")
        history.append(AssistantMessage(tool_calls=calls))
        history += await agent._execute_tools(parse_tool_arguments(calls))


run.sync = lambda *args, **options: asyncio.run(run(*args, **options))
run.stream = _stream
