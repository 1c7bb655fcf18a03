from exo.tool import ToolError


class ToolContext:
    def __init__(self, person):
        self._person = person

    async def require_approval(self, message="May I?"):
        if await self._person.get_input(message) != "yes":
            raise ToolError("denied by human")
