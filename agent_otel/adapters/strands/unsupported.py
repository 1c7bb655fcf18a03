"""A `BidiAgent` has its own loop, which we do not record. It runs only where no guard is lost."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any, Final

from ...kit import ALL_CALLS, Adapter, Feature, Route, Seam, refuse_unseen

BIDI: Final = "Strands' BidiAgent"


def feature(adapter: Adapter[Any]) -> Feature:
    def wrap(start: Any) -> Any:
        async def checked(agent: Any, *args: Any, **options: Any) -> Any:
            if (attachment := adapter.attachment_for(agent)) is not None:
                refuse_unseen(BIDI, *ALL_CALLS, hooks=attachment.hooks)
            return await start(agent, *args, **options)

        return checked

    # New releases keep the old module, but warn when it is imported.
    module = "strands.bidi" if find_spec("strands.bidi") else "strands.experimental.bidi"
    routes = [Route([Seam(f"{module}:BidiAgent.start", wrap)])]
    return Feature("the refusal of a guarded BidiAgent", routes, only_if=module)
