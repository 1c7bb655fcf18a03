"""What a runnable is, judged by its class and its parts."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, Final

from langchain_core.language_models import BaseLanguageModel
from langchain_core.output_parsers import BaseLLMOutputParser
from langchain_core.prompts import BasePromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import (
    Runnable,
    RunnableAssign,
    RunnableBinding,
    RunnableGenerator,
    RunnableLambda,
    RunnableParallel,
    RunnablePassthrough,
    RunnablePick,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableEach
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.runnables.retry import RunnableRetry
from langchain_core.tools import BaseTool

from ...kit.seams import look_up
from ..frameworks import LANGCHAIN

GRAPHS: Final = (look_up("langgraph.pregel:Pregel"),) if LANGCHAIN.has("langgraph") else ()

_CALLS: Final = (BaseLanguageModel, BaseTool, BaseRetriever)
_CONFIGURABLE_MODEL: Final = "langchain.chat_models.base"  # Where `init_chat_model` has its own.
_TRIVIAL: Final = (BasePromptTemplate, BaseLLMOutputParser, RunnablePassthrough, RunnablePick)


def is_call(kind: type | None) -> bool:
    """Whether its instances are reported as calls, with or without a run around them."""
    return kind is not None and issubclass(kind, _CALLS)


def is_langgraphs(kind: type) -> bool:
    return kind.__module__.startswith("langgraph.")


def is_graph_part(kind: type) -> bool:
    """Such as a `ToolNode`, which runs only inside a graph."""
    return is_langgraphs(kind) and not issubclass(kind, GRAPHS)


def is_chain(runnable: Any) -> bool:
    """Whether it is worth a run that nobody has asked for: a prompt or a parser is not."""
    while (inner := _wrapped_by(runnable)) is not None:
        runnable = inner
    kind = type(runnable)
    is_one_thing = issubclass(kind, _CALLS + GRAPHS) or kind.__module__ == _CONFIGURABLE_MODEL
    return not is_one_thing and _does_work(runnable)


def name_of(runnable: Any) -> str:
    """Not a call's own `run_name`, which may differ each time and so make a label of each."""
    while True:
        own = vars(runnable)
        config = own.get("config")
        name = (isinstance(config, dict) and config.get("run_name")) or own.get("name")
        if name or (inner := _wrapped_by(runnable)) is None:
            # The base method, because a parallel's own puts all its keys in the name.
            return str(name or Runnable.get_name(runnable))
        runnable = inner


def first_argument(
    method: Callable[..., Any], owner: Any, args: tuple[Any, ...], options: dict[str, Any]
) -> tuple[Any, Callable[[Any], Any]]:
    """Its value, and a function that makes the call with another. Subclasses may rename it."""
    if args:
        return args[0], lambda value: method(owner, value, *args[1:], **options)
    name = next(iter([*inspect.signature(method).parameters][1:]), "")
    if name not in options:  # The method itself says what is missing.
        return None, lambda _: method(owner, **options)
    return options[name], lambda value: method(owner, **{**options, name: value})


def _wrapped_by(runnable: Any) -> Any:
    """The runnable that this one only configures, retries or falls back from."""
    if isinstance(runnable, RunnableBinding | RunnableRetry):
        return runnable.bound
    if isinstance(runnable, RunnableWithFallbacks):
        return runnable.runnable
    return runnable.default if isinstance(runnable, DynamicRunnable) else None


def _does_work(runnable: Any) -> bool:
    if isinstance(runnable, _TRIVIAL) or is_graph_part(type(runnable)):
        return False
    if isinstance(runnable, RunnableLambda | RunnableGenerator):
        function = getattr(runnable, "func", None)
        module = getattr(getattr(function, "func", function), "__module__", None) or ""
        # LangChain's own functions, such as `trim_messages`, only reshape their input.
        is_named = getattr(runnable, "name", None) not in (None, "<lambda>", "RunnableGenerator")
        return is_named and not module.startswith("langchain_core.")
    parts = _parts(runnable)
    return parts is None or any(map(_does_work, parts))


def _parts(runnable: Any) -> Iterable[Any] | None:
    if isinstance(runnable, RunnableSequence):
        return runnable.steps
    if isinstance(runnable, RunnableParallel):
        return runnable.steps__.values()
    if isinstance(runnable, RunnableAssign):
        return [runnable.mapper]
    inner = runnable.bound if isinstance(runnable, RunnableEach) else _wrapped_by(runnable)
    return None if inner is None else [inner]
