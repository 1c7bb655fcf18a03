"""`Hooks`: a collection of hooks and plug-ins."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Final, NamedTuple, TypeVar, Unpack, cast

from ..propagation import threads
from ..registry import process_lock
from ..runtime import sandbox
from .hook import INTERCEPTING, Hook, Options, Phase, Rule, make_rule
from .selectors import Target

F = TypeVar("F", bound=Callable[..., Any])

_CORE: Final = "agent_otel.core."
_MARK: Final = "_agent_otel_rules"
_registrations: Final = itertools.count()
_editing: Final = process_lock()

# Called after a guard is registered. One may raise, to say that the guard cannot take effect.
guard_listeners: Final[list[Callable[[], None]]] = []


class _Entry(NamedTuple):
    order: int
    source: object  # What the user passed in, and will pass to `remove`.
    item: Hook | Hooks
    pinned: bool


class Hooks:
    """Hooks for the whole process (`agent_otel.hooks`), for one agent, or bundled as a plug-in.

    Each of the six registering methods takes selectors, and returns a decorator. They also take
    `priority=` (higher runs first), `on_error=` and `name=` (for metrics and logs).
    """

    # Changes whenever any collection does, so that resolved chains know when they are stale.
    _edition: ClassVar[int] = 0

    def __init__(self, *plugins: object) -> None:
        self._entries: tuple[_Entry, ...] = ()
        self._last_joined: tuple[object, Any] | None = None  # The cache of `ActiveHooks.joined`.
        for plugin in plugins:
            self.add(plugin)

    def on_start(self, *targets: Target, **options: Unpack[Options]) -> Callable[[F], F]:
        """Watch operations begin."""
        return self._registrar("on_start", targets, options)

    def before(self, *targets: Target, **options: Unpack[Options]) -> Callable[[F], F]:
        """Rewrite or refuse an operation before its body runs."""
        return self._registrar("before", targets, options)

    def around(self, *targets: Target, **options: Unpack[Options]) -> Callable[[F], F]:
        """Decide whether and how often the body runs. The hook takes `(operation, proceed)`."""
        return self._registrar("around", targets, options)

    def after(self, *targets: Target, **options: Unpack[Options]) -> Callable[[F], F]:
        """Rewrite or refuse the result of a body that succeeded."""
        return self._registrar("after", targets, options)

    def on_end(self, *targets: Target, **options: Unpack[Options]) -> Callable[[F], F]:
        """Watch operations end, whatever the outcome."""
        return self._registrar("on_end", targets, options)

    def on_event(self, *targets: Target, **options: Unpack[Options]) -> Callable[[F], F]:
        """Watch the instants that `emit` reports."""
        return self._registrar("on_event", targets, options)

    def add(self, plugin: object) -> None:
        """Add another `Hooks`, or an object with `@hook_method`s. Twice is the same as once."""
        bundle = plugin if isinstance(plugin, Hooks) else _discover(plugin)
        with _editing:
            if bundle is self or bundle.has(self):
                raise ValueError("a Hooks cannot contain itself")
            if not any(entry.source is plugin for entry in self._entries):
                self._append(plugin, bundle)

    def remove(self, target: object) -> None:
        """Remove the first registration of a function or a plug-in; do nothing if there is none."""
        with _editing:
            found = next((entry for entry in self._entries if _is(entry.source, target)), None)
            self._replace(tuple(entry for entry in self._entries if entry is not found))

    def has(self, target: object) -> bool:
        """Whether a function or a plug-in is here, or inside a plug-in that is."""
        return any(
            _is(entry.source, target) or (isinstance(entry.item, Hooks) and entry.item.has(target))
            for entry in self._entries
        )

    def clear(self) -> None:
        """Remove everything but telemetry."""
        with _editing:
            self._replace(tuple(entry for entry in self._entries if entry.pinned))

    def __reduce_ex__(self, protocol: object) -> str | tuple[Any, ...]:
        if self is hooks:
            return "hooks"  # Each process has its own.
        state = {**vars(self), "_last_joined": None}
        return _empty, (type(self),), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        entries = state.pop("_entries")
        vars(self).update(state)
        for entry in entries:
            self._append(entry.source, entry.item)

    def _pin(self, plugin: Hooks) -> None:
        """Add a plug-in that `clear` leaves in place."""
        self._append(plugin, plugin, pinned=True)

    def _registrar(
        self, phase: Phase, targets: tuple[Any, ...], options: Options
    ) -> Callable[[F], F]:
        if len(targets) == 1 and not options and inspect.isroutine(targets[0]):
            if getattr(targets[0], "__globals__", {}).get("__name__", "").startswith(_CORE):
                name = targets[0].__name__  # It is the wrapper that one of our decorators made.
                raise TypeError(f"select a decorated function by its name, such as {name!r}")
            # Used without parentheses.
            return cast(Callable[[F], F], self._registrar(phase, (), options)(targets[0]))
        rule = make_rule(phase, *targets, **options)

        def register(fn: F) -> F:
            self._append(fn, Hook(rule, fn))
            return fn

        return register

    def _append(self, source: object, item: Hook | Hooks, pinned: bool = False) -> None:
        threads.install()
        with _editing:
            self._replace((*self._entries, _Entry(next(_registrations), source, item, pinned)))
        if guard_listeners and not pinned:
            added = [item] if isinstance(item, Hook) else [hook for _, hook in item._flatten()]
            if any(hook.rule.phase in INTERCEPTING for hook in added):
                for listener in tuple(guard_listeners):
                    listener()

    def _replace(self, entries: tuple[_Entry, ...]) -> None:
        if self is hooks and sandbox.is_reimporting():
            return
        self._entries = entries
        Hooks._edition += 1

    def _flatten(self) -> Iterator[tuple[tuple[int, ...], Hook]]:
        """Every hook with its sort key. A plug-in's hooks sort where the plug-in was added."""
        for entry in self._entries:
            if isinstance(entry.item, Hook):
                yield (entry.order,), entry.item
            else:
                for order, hook in entry.item._flatten():
                    yield (entry.order, *order), hook


def _empty(kind: type[Hooks]) -> Hooks:
    empty = kind.__new__(kind)
    Hooks.__init__(empty)
    return empty


def _is(source: object, target: object) -> bool:
    # A bound method is a new object each time it is looked up.
    return source is target or (inspect.isroutine(source) and source == target)


def hook_method(phase: Phase, *targets: Target, **options: Unpack[Options]) -> Callable[[F], F]:
    """Mark a method, so that `hooks.add(instance)` registers it."""
    rule = make_rule(phase, *targets, **options)

    def mark(method: F) -> F:
        setattr(method, _MARK, (rule, *getattr(method, _MARK, ())))
        return method

    return mark


def _discover(owner: object) -> Hooks:
    # Class dictionaries give the order of definition, and reading them runs no property.
    marked: dict[str, tuple[Rule, ...]] = {}
    for kind in reversed(type(owner).__mro__):
        for name, member in vars(kind).items():
            if isinstance(member, staticmethod | classmethod) and not hasattr(member, _MARK):
                member = member.__func__
            # An override keeps its base's marks, or a subclass would drop a guard unawares.
            is_method = inspect.isroutine(member)
            marked[name] = getattr(member, _MARK, marked.get(name, ())) if is_method else ()
    found = Hooks()
    for name, rules in marked.items():
        for rule in rules:
            method = getattr(owner, name)
            found._append(method, Hook(rule, method, owner))
    if not found._entries:
        raise TypeError(
            f"expected a Hooks or an object with @hook_method methods, not a {type(owner).__name__}"
        )
    return found


def as_hooks(value: object) -> Hooks | None:
    """What a `hooks=` argument stands for: a `Hooks`, a plug-in object, or a list of them."""
    if value is None or isinstance(value, Hooks):
        return value
    return Hooks(*value) if isinstance(value, list | tuple) else Hooks(value)


hooks: Final = Hooks()
