"""Says which operations a hook applies to."""

from __future__ import annotations

import fnmatch
import inspect
import re
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypedDict, Unpack

from .. import outcomes
from ..node import Subject

Test: TypeAlias = Callable[[Any], object]
Target: TypeAlias = "type[Subject] | str | Selector | tuple[Target, ...]"


class Filters(TypedDict, total=False):
    agent: str | Iterable[str]
    outcome: str | Iterable[str]
    cls: type | tuple[type, ...]
    instance: object
    where: Test


@dataclass(frozen=True, slots=True)
class Selector:
    """Made by `match`; combine with `&`, `|` and `~`."""

    # Classes are judged once, when a chain is resolved. Only `_test` is left for each call.
    _admits: Callable[[type[Subject]], bool] = lambda kind: True
    _test: Test | None = None
    _kinds: tuple[type[Subject], ...] = ()
    _uses_outcome: bool = False

    def __call__(self, subject: Subject) -> bool:
        return self._admits(type(subject)) and (self._test is None or bool(self._test(subject)))

    def __and__(self, other: Target) -> Selector:
        right = other if isinstance(other, Selector) else match(other)
        first, second = self._test, right._test
        test = first or second
        if first and second:
            test = lambda op: first(op) and second(op)  # noqa: E731
        return self._joined(right, lambda kind: self._admits(kind) and right._admits(kind), test)

    def __or__(self, other: Target) -> Selector:
        right = other if isinstance(other, Selector) else match(other)
        test = (lambda op: self(op) or right(op)) if self._test or right._test else None
        return self._joined(right, lambda kind: self._admits(kind) or right._admits(kind), test)

    def __invert__(self) -> Selector:
        if self._test is None:
            return Selector(lambda kind: not self._admits(kind))
        return Selector(_test=lambda op: not self(op), _uses_outcome=self._uses_outcome)

    def __bool__(self) -> bool:
        raise TypeError("combine selectors with &, | and ~, not with `and`, `or` and `not`")

    def _joined(
        self, other: Selector, admits: Callable[[type[Subject]], bool], test: Test | None
    ) -> Selector:
        uses_outcome = self._uses_outcome or other._uses_outcome
        return Selector(admits, test, self._kinds + other._kinds, uses_outcome)


def match(*targets: Target, **filters: Unpack[Filters]) -> Selector:
    """Select by operation class, by a glob on the name, and by keywords.

    Several classes, or several globs, are alternatives. Everything else must hold together.
    """
    kinds: list[type[Subject]] = []
    globs: list[str] = []
    parts: list[Selector] = []
    for target in targets:
        listed = list(_flatten([target]))
        if len(listed) > 1 and any(isinstance(item, Selector) for item in listed):
            raise TypeError("a list with a match(...) in it is ambiguous; combine with | or &")
    for target in _flatten(targets):
        if isinstance(target, Selector):
            parts.append(target)
        elif isinstance(target, str):
            globs.append(target)
        elif isinstance(target, type) and issubclass(target, Subject):
            kinds.append(target)
        else:
            raise TypeError(
                f"cannot select by {target!r}: give an operation class such as ToolCall, a glob "
                "or a match(...); your own class goes in cls=, and a predicate in where="
            )
    classes = tuple(kinds)
    selector = Selector(lambda kind: not classes or issubclass(kind, classes), _kinds=classes)
    if globs:
        is_named = _glob_test(globs)
        if classes and all(kind._only_name and not is_named(kind._only_name) for kind in classes):
            kind = classes[0].__name__
            raise TypeError(
                f"a {kind} is never named {globs[0]!r}; for either, use match({kind}) | "
                f"match({globs[0]!r}), and for one agent's, agent="
            )
        selector &= Selector(_test=lambda op: is_named(op.name))
    # A predicate runs last, so that it sees only what everything else has selected.
    for keyword, value in sorted(filters.items(), key=lambda item: item[0] == "where"):
        if keyword not in _FILTERS:
            raise TypeError(f"unknown selector keyword {keyword!r}; use {', '.join(_FILTERS)}")
        parts.append(Selector(_test=_FILTERS[keyword](value), _uses_outcome=keyword == "outcome"))
    for part in parts:
        selector &= part
    return selector


def _flatten(targets: Iterable[Any]) -> Iterable[Any]:
    for target in targets:
        if isinstance(target, tuple | list | set | frozenset):
            yield from _flatten(target)
        else:
            yield target


def _glob_test(globs: Iterable[str]) -> Test:
    pattern = re.compile("|".join(fnmatch.translate(glob.strip()) for glob in globs))
    return lambda name: pattern.match(name if isinstance(name, str) else "")


def _by_agent(names: Any) -> Test:
    globs = list(_flatten([names]))
    if not globs or not all(isinstance(glob, str) for glob in globs):
        raise TypeError("agent= takes a name or a glob; select an agent object with instance=")
    is_named = _glob_test(globs)
    return lambda op: op.run is not None and is_named(op.run.name)


def _by_outcome(names: Any) -> Test:
    wanted = frozenset(map(outcomes.checked, _flatten([names])))
    return lambda op: op.outcome in wanted


def _by_class(classes: Any) -> Test:
    if not all(isinstance(kind, type) for kind in _flatten([classes])):
        raise TypeError(f"cls= takes a class, not {classes!r}")
    wanted = tuple(_flatten([classes]))
    return lambda op: any(isinstance(owner, wanted) for owner in op._owners())


class _Weak:
    """A weak reference that can be pickled, along with its object."""

    def __init__(self, instance: object) -> None:
        self.__setstate__([instance])

    def __getstate__(self) -> list[object]:
        return [self.get()]

    def __setstate__(self, state: list[object]) -> None:
        self.get: Callable[[], object] = type(None) if state[0] is None else weakref.ref(state[0])


def _by_instance(instance: object) -> Test:
    try:
        weakref.ref(instance)
    except TypeError:
        raise TypeError(
            f"instance= is held weakly, which a {type(instance).__name__} does not allow; "
            "use where="
        ) from None
    held = _Weak(instance)
    return lambda op: any(owner is not None and owner is held.get() for owner in op._owners())


def _by_predicate(predicate: Any) -> Test:
    # A coroutine is always true, so an async predicate would select everything.
    if not callable(predicate) or inspect.iscoroutinefunction(predicate):
        raise TypeError("where= takes a plain function of the operation")
    check_arity(predicate, "where=", ("operation",))
    test: Test = predicate
    return test


def check_arity(fn: Callable[..., Any], role: str, parameters: tuple[str, ...]) -> None:
    try:
        signature = inspect.signature(fn)
    except ValueError:  # Some built-ins have no signature to check.
        return
    try:
        signature.bind(*parameters)
    except TypeError:
        raise TypeError(f"{role} must take ({', '.join(parameters)}), not {signature}") from None


_FILTERS: dict[str, Callable[[Any], Test]] = {
    "agent": _by_agent,
    "outcome": _by_outcome,
    "cls": _by_class,
    "instance": _by_instance,
    "where": _by_predicate,
}
