"""One hook: a function, when it runs, and on what. Mistakes are refused here, at registration."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Final, Literal, TypeAlias, Unpack

from .selectors import Filters, Selector, Target, check_arity, match

Phase: TypeAlias = Literal["on_start", "before", "around", "after", "on_end", "on_event"]
ErrorMode: TypeAlias = Literal["raise", "reject", "log", "ignore"]

PHASES: Final = ("on_start", "before", "around", "after", "on_end", "on_event")
INTERCEPTING: Final = ("before", "around", "after")
_ERROR_MODES: Final = ("raise", "reject", "log", "ignore")


class Options(Filters, total=False):
    priority: float
    on_error: ErrorMode
    name: str


@dataclass(frozen=True, slots=True)
class SyncAsyncHook:
    """A hook that waits, with one function for sync callers and one for async callers."""

    blocking: Callable[..., Any]
    awaiting: Callable[..., Awaitable[Any]]
    # For a `before` hook: run it again if an `around` hook rewrites what it has judged.
    judges_rewrites: bool = False

    def __call__(self, *args: Any) -> Any:
        return self.blocking(*args)


@dataclass(frozen=True, slots=True)
class Rule:
    """Everything about a hook but its function."""

    phase: str
    selector: Selector
    priority: float
    on_error: str
    name: str | None


def make_rule(phase: str, *targets: Target, **options: Unpack[Options]) -> Rule:
    if phase not in PHASES:
        raise ValueError(f"unknown hook point {phase!r}; use one of {', '.join(PHASES)}")
    filters: dict[str, Any] = dict(options)
    priority, name = filters.pop("priority", 0), filters.pop("name", None)
    on_error = filters.pop("on_error", "raise" if phase in INTERCEPTING else "log")
    selector = match(*targets, **filters)

    if not isinstance(priority, int | float) or priority != priority:
        raise TypeError(f"priority= takes a number, not {priority!r}")
    on_error = str(on_error).strip().lower()
    modes = _ERROR_MODES if phase in INTERCEPTING else _ERROR_MODES[2:]
    if on_error not in modes:
        raise ValueError(f"on_error={on_error!r} is not one of {', '.join(modes)} for {phase}")
    if selector._uses_outcome and phase != "on_end":
        raise ValueError(f"outcome= is known only to on_end hooks, not to {phase}")
    for kind in selector._kinds:
        if kind._is_instant != (phase == "on_event"):
            raise TypeError(f"{phase} hooks never see a {kind.__name__}")
    return Rule(phase, selector, priority, on_error, name)


class Hook:
    __slots__ = ("asks_models", "awaiting", "fn", "is_async", "name", "owner", "rule", "test")

    def __init__(self, rule: Rule, fn: Callable[..., Any], owner: object = None) -> None:
        if not callable(fn):
            raise TypeError(f"a hook must be callable, not a {type(fn).__name__}")
        self.rule, self.owner = rule, owner
        self.asks_models = False  # Set at its first request.
        self.test = rule.selector._test
        self.fn = fn
        self.awaiting: Callable[..., Any] = fn.awaiting if isinstance(fn, SyncAsyncHook) else fn
        self.is_async = is_async(fn)
        self.name: str = rule.name or _name_of(fn)

        role = f"the {rule.phase} hook {self.name!r}"
        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise TypeError(f"{role} is a generator, so its body would never run")
        is_around = rule.phase == "around"
        check_arity(fn, role, ("operation", "proceed") if is_around else ("operation",))

    @property
    def identity(self) -> object:
        # An object's marked methods are found anew each time that it is passed in.
        return id(self) if self.owner is None else (id(self.rule), id(self.owner))

    def may_select(self, subject: object) -> bool:
        """Ahead of the call, when a predicate may lack what it needs and crash."""
        try:
            return self.test is None or bool(self.test(subject))
        except Exception:
            return True


def is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def _name_of(fn: Any) -> str:
    inner = getattr(fn, "func", fn)  # A partial is named for its function.
    return str(getattr(inner, "__name__", type(inner).__name__))
