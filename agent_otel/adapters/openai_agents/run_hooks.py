"""The `RunHooks` that are added to each call of the `Runner`, in front of the user's own."""

from __future__ import annotations

from typing import Any, Final

from agents.lifecycle import RunHooksBase

from . import models, steps, tools
from .handoffs import HandoffChain


class Observer(RunHooksBase[Any, Any]):  # type: ignore[misc]
    """They run with the SDK's tracing off too, and say which agent, model and tool comes next."""

    def __init__(self, chain: HandoffChain, run_config: Any, own: Any) -> None:
        self._chain, self._run_config = chain, run_config
        self._own = RunHooksBase() if own is None else own
        for name in _PASSED_ON:
            setattr(self, name, getattr(self._own, name))

    async def on_agent_start(self, context: Any, agent: Any) -> None:
        await self._chain.wait_until_admitted()
        await self._chain.reach(agent)
        await self._own.on_agent_start(context, agent)

    async def on_llm_start(
        self, context: Any, agent: Any, system_prompt: Any, input_items: Any
    ) -> None:
        await self._chain.wait_until_admitted()
        await self._chain.reach(agent)
        models.expect_request(self._chain, agent, self._run_config, input_items)
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        models.refuse_if_missed(self._chain)
        await steps.note_response(self._chain, response)
        await self._own.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        await self._chain.wait_until_admitted()
        await self._own.on_tool_start(context, agent, tool)
        tools.expect_call(self._chain, tool)

    async def on_agent_end(self, context: Any, agent: Any, output: Any) -> None:
        await steps.note_final_output(self._chain, output)
        await self._own.on_agent_end(context, agent, output)


_PASSED_ON: Final = [
    name for name in dir(RunHooksBase) if name.startswith("on_") and name not in vars(Observer)
]
