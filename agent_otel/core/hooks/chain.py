"""Resolves which hooks apply to a class of operation, and in what order, and caches that."""

from __future__ import annotations

from collections.abc import Collection
from typing import Final, NamedTuple

from ..node import Subject
from .collection import Hooks, hooks
from .hook import INTERCEPTING, PHASES, Hook


class Chain(NamedTuple):
    on_start: tuple[Hook, ...] = ()
    before: tuple[Hook, ...] = ()
    around: tuple[Hook, ...] = ()
    after: tuple[Hook, ...] = ()
    on_end: tuple[Hook, ...] = ()
    on_event: tuple[Hook, ...] = ()

    def without(self, others: Collection[Hook]) -> Chain:
        left_out = {hook.identity for hook in others}
        return Chain(*(tuple(h for h in phase if h.identity not in left_out) for phase in self))

    def for_request_by(self, makers: Collection[Hook], asks_model: bool = False) -> Chain:
        """Without these hooks, and the others of their functions and plug-ins.

        A model call is also hidden from any hook that asks a model: judges that judged each
        other's requests would multiply them.
        """
        if not makers:
            return self
        own = {id(each) for hook in makers for each in (hook.fn, hook.owner) if each is not None}

        def applies(hook: Hook) -> bool:
            return not (asks_model and hook.asks_models) and own.isdisjoint(
                (id(hook.fn), id(hook.owner))
            )

        return Chain(*(tuple(filter(applies, phase)) for phase in self))


class ActiveHooks:
    """The process-wide hooks, and those of each agent from the outermost to here."""

    __slots__ = ("_chains", "sources")

    def __init__(self, sources: tuple[Hooks, ...]) -> None:
        self.sources = sources
        self._chains: dict[type[Subject], tuple[int, Chain]] = {}

    def joined(self, more: Hooks) -> ActiveHooks:
        if more in self.sources:
            return self
        last = more._last_joined
        if last is None or last[0] is not self:
            last = more._last_joined = (self, ActiveHooks((*self.sources, more)))
        joined: ActiveHooks = last[1]
        return joined

    def chain(self, kind: type[Subject]) -> Chain:
        resolved = self._chains.get(kind)
        if resolved is None or resolved[0] != Hooks._edition:
            resolved = self._chains[kind] = (Hooks._edition, self._resolve(kind))
        return resolved[1]

    def guards(self) -> set[object]:
        every = (hook for source in self.sources for _, hook in source._flatten())
        return {hook.identity for hook in every if hook.rule.phase in INTERCEPTING}

    def _resolve(self, kind: type[Subject]) -> Chain:
        entries = [entry for source in self.sources for entry in source._flatten()]
        entries.sort(key=lambda entry: (-entry[1].rule.priority, entry[0]))
        # A plug-in given to both an agent and its sub-agent runs once.
        distinct = {hook.identity: hook for _, hook in entries}
        ordered = [hook for hook in distinct.values() if hook.rule.selector._admits(kind)]
        if not ordered:
            return NO_HOOKS
        return Chain(*(tuple(h for h in ordered if h.rule.phase == phase) for phase in PHASES))


NO_HOOKS: Final = Chain()
PROCESS_WIDE: Final = ActiveHooks((hooks,))
