"""Notes where a coroutine or generator was made. Its own code runs only once it is read."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any, Final

from .. import context
from .current import entered

if TYPE_CHECKING:
    from .base import Operation

_MADE_IN: Final = "agent_otel made in"  # No parameter can have this name.
_SCOPE: Final = "agent_otel scope"
_OWN: Final = frozenset({"__call__", "__deepcopy__", "__get__", "__reduce_ex__"})


class DeferredFunction:
    """A coroutine or generator function that passes on the operation in which it was called.

    Its attributes and even its class are the function's, since frameworks choose by those how to
    call a tool. A plain function around it would not pass `inspect.iscoroutinefunction`.
    """

    __slots__ = ("__weakref__", "_function")
    # Pydantic builds a model from the attributes of any object whose real class is not built in.
    # google-genai would take a tool for an empty `Tool`.
    __module__ = "builtins"

    def __init__(self, function: Callable[..., Any]) -> None:
        object.__setattr__(self, "_function", function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        kwargs[_MADE_IN], kwargs[_SCOPE] = entered(), context.scope()
        return _function(self)(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN:
            return object.__getattribute__(self, name)
        return getattr(_function(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(_function(self), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_function(self), name)

    def __repr__(self) -> str:
        return repr(_function(self))

    def __deepcopy__(self, memo: object) -> DeferredFunction:
        return self

    def __reduce_ex__(self, protocol: object) -> str:
        return self.__qualname__  # type: ignore[no-any-return]


def _function(deferred: DeferredFunction) -> Any:
    return object.__getattribute__(deferred, "_function")


def take_scope(kwargs: dict[str, Any]) -> Any:
    return kwargs.pop(_SCOPE, None)


def take_origin(kwargs: dict[str, Any]) -> tuple[Operation | None, Operation | None]:
    """The parent, if that is not to be the reader; and an operation whose hooks apply as well.

    Work that one run makes and another reads is under the guards of both.
    """
    made_in: Operation | None = kwargs.pop(_MADE_IN, None)
    reader = None if made_in is None else entered()
    if made_in is None or reader is None:
        return made_in, None
    if reader._is_within(made_in.run or made_in) or reader._active_stop():
        return None, None
    adds_hooks = not set(made_in._active_hooks.sources) <= set(reader._active_hooks.sources)
    return (made_in, reader) if adds_hooks or made_in._active_stop() else (None, None)
