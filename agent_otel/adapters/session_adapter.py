"""An adapter that gives each run a `Session`, which its wrappers further in find by context."""

from __future__ import annotations

import functools
import inspect
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from ..core import internal
from .frameworks import Framework
from .loops import LoopAdapter
from .patching import Seam
from .session import Session

# Takes the session, the wrapped function, and that function's own arguments.
Handler = Callable[..., Any]


class SessionAdapter(LoopAdapter):
    """Seams are in classes, so that agents made during a watched run are followed and guarded."""

    def __init__(self, framework: Framework, session: type[Session]) -> None:
        self._session = session
        super().__init__(framework, session)

    @abstractmethod
    def name_of(self, agent: Any) -> str: ...

    def session(self) -> Session | None:
        return self._session.here()

    def new_session(self, agent: Any) -> Session | None:
        """One for a run that is about to begin, or None if nobody is watching this agent."""
        if (attachment := self.attachment_for(agent)) is None:
            return None
        run = attachment.run(self.name_of(agent), instance=agent)
        return self._session(agent, run, attachment, self.contain)

    def entry(self, path: str, handler: Handler, *parameters: str) -> Seam:
        """A function that runs its first argument, an agent. Entries that nest are one run."""

        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Session | None:
            agent = args[0] if args else kwargs.get("agent")
            outer = self.session()
            is_under_way = outer and outer.agent is agent and outer.run is internal.current()
            return None if is_under_way or not self.accepts(agent) else self.new_session(agent)

        return Seam(path, self._diverting(begin, handler), parameters)

    def inner(self, path: str, handler: Handler, *parameters: str) -> Seam:
        """A function that is called during a run."""
        return Seam(path, self.in_session(handler), parameters)

    def in_session(self, handler: Handler) -> Callable[[Any], Any]:
        return self._diverting(lambda args, kwargs: self.session(), handler)

    def _diverting(
        self, find: Callable[..., Session | None], handler: Handler
    ) -> Callable[[Any], Any]:
        def wrap(original: Any) -> Any:
            safely_find = self.contain(find)

            def function(*args: Any, **kwargs: Any) -> Any:
                session = safely_find(args, kwargs)
                call = functools.partial(handler, session, original) if session else original
                return call(*args, **kwargs)

            async def coroutine(*args: Any, **kwargs: Any) -> Any:
                return await function(*args, **kwargs)

            return coroutine if inspect.iscoroutinefunction(original) else function

        return wrap
