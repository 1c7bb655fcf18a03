from exo.types import RunResult


class CallRunnerError(Exception):
    pass


async def prepare_planned_execution(agent, input, messages, provider):
    return input, messages


async def call_runner(agent, input, **options):
    try:
        input, _ = await prepare_planned_execution(agent, input, None, options["provider"])
        return RunResult(output=(await agent.run(input, **options)).text)
    except Exception as error:
        raise CallRunnerError(str(error)) from error
