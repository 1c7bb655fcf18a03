import asyncio
import inspect
import json


class ToolError(Exception):
    pass


class Tool:
    async def execute(self, **args):
        raise NotImplementedError


class FunctionTool(Tool):
    def __init__(self, fn):
        self._fn, self.name = fn, fn.__name__
        wanted = (
            name
            for name, kind in fn.__annotations__.items()
            if getattr(kind, "__name__", "") == "ToolContext"
        )
        self._tool_context_param = next(wanted, None)

    async def execute(self, **args):
        try:
            if inspect.iscoroutinefunction(self._fn):
                return await self._fn(**args)
            return await asyncio.to_thread(self._fn, **args)
        except ToolError:
            raise
        except Exception as error:
            raise ToolError(f"{self.name} failed: {error}") from error


tool = FunctionTool


def tool_error(error, *, hint):
    return json.dumps({"status": "error", "error": error, "hint": hint})
