from exo._internal.call_runner import call_runner


class Swarm:
    """A workflow: each agent gets the answer of the one before."""

    def __init__(self, *, agents):
        self.agents, self.name = agents, f"swarm({agents[0].name}...)"

    async def run(self, input, **options):
        for agent in self.agents:
            result = await call_runner(agent, input, **options)
            input = result.output
        return result

    async def stream(self, input, **options):
        from exo.runner import run

        for agent in self.agents:
            events = run.stream(agent, input, **options)
            input = ""
            async for event in events:
                input += getattr(event, "text", "")
                yield event
