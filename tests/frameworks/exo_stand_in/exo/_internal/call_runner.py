from exo.agent import Agent
from exo.types import RunResult


class CallRunnerError(Exception):
    pass


async def prepare_planned_execution(agent, input, messages, provider):
    if not agent.planning_enabled:
        return input, messages
    planner = Agent(
        name=f"{agent.name}_planner",
        model=agent.model,
        tools=agent.tools.values(),
        max_steps=agent.max_steps,
        memory=None,
        context=None,
    )
    plan = await planner.run(input, provider=provider)
    return f"{input}\n\n{plan.text}", messages


async def call_runner(agent, input, **options):
    try:
        input, _ = await prepare_planned_execution(agent, input, None, options["provider"])
        return RunResult(output=(await agent.run(input, **options)).text)
    except Exception as error:
        raise CallRunnerError(str(error)) from error
