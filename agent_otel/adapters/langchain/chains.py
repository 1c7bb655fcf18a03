"""The call of a runnable that is no graph is a `Run`, unless it is part of one."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial, reduce, wraps
from operator import add
from typing import Any, Final

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessageChunk
from langchain_core.runnables import Runnable

from ...core import internal
from ...core.internal import refuse_if_guarded
from ...kit import (
    ALL_CALLS,
    Adapter,
    Attachment,
    Call,
    Format,
    ModelCall,
    Patches,
    Reading,
    Retrieval,
    Run,
    StreamFormat,
    add_metadata,
    entered,
    field,
    limit,
)
from ...kit.origins import keeping_scope
from . import copies, retrievals
from .run import GraphRun, Method, adapter, adds_hooks, attachment_of, contain, locate
from .runnables import GRAPHS, first_argument, is_call, is_chain, is_langgraphs, name_of

_SESSION_KEYS: Final = ("thread_id", "session_id")


class _Chunks(StreamFormat[Any]):
    """The output is the chunks' sum, or, where each one replaces those before it, the last."""

    def begin(self, op: Run) -> None:
        self._chunks: list[Any] = []

    def read_chunk(self, op: Run, chunk: Any) -> None:
        if not hasattr(chunk, "__add__"):
            self._chunks.clear()
        self._chunks.append(chunk)

    def read(self, op: Run, result: Iterable[Any]) -> Reading:
        first, *rest = chunks = self._chunks or [None]
        try:
            if isinstance(first, BaseMessageChunk) and rest:
                return Reading(first + rest)
            return Reading(reduce(add, chunks))
        except Exception:  # They are the app's own objects.
            return Reading(chunks[-1])


class _Events(StreamFormat[Any]):
    def read_chunk(self, op: Run, chunk: Any) -> Reading:
        return Reading(None if chunk.get("parent_ids") else chunk["data"].get("output"))


def watch(attached: Adapter[GraphRun], patches: Patches) -> None:
    """Each class has its own methods. They call each other, and only the outermost opens a run."""

    def patch(name: str, translate: Method, only: Any = _is_ours) -> None:
        for twin in (name, f"a{name}"):
            wrap = attached.intercept(Run, translate, twin != name)
            if name == "invoke":
                search = attached.intercept(Retrieval, retrievals.retrieved, twin != name)
                wrap = partial(_both, wrap, search)
            patches.patch_subclasses(Runnable, twin, wrap, only)

    patch("invoke", partial(_called, Format))
    patch("batch", partial(_called, Format))
    patch("stream", partial(_called, _Chunks))
    patch("batch_as_completed", partial(_called, StreamFormat))
    patch("stream_events", _streamed_events, _has_own_events)
    patches.patch(Runnable, "astream_events", keeping_scope)
    for name in ("transform", "atransform"):
        patches.patch_subclasses(Runnable, name, partial(_transforming, name), _has_own_transform)
    copies.watch(patches)


def _both(outer: Method, inner: Method, method: Method) -> Any:
    return outer(wraps(method)(inner(method)))


def _is_ours(kind: type) -> bool:
    return not is_langgraphs(kind)


def _has_own_events(kind: type) -> bool:
    """These two call `astream`."""
    return _is_ours(kind) and kind not in (Runnable, BaseChatModel)


def _has_own_transform(kind: type) -> bool:
    """The default calls `stream`."""
    return _is_ours(kind) and kind is not Runnable


def _called(
    form: type[Format[Any]], method: Method, runnable: Any, /, *args: Any, **options: Any
) -> Call | None:
    config = args[1] if len(args) > 1 else options.get("config")
    if (attachment := _attachment_for_run(runnable, config)) is None:
        return None
    given, send = first_argument(method, runnable, args, options)
    active = _new_run(attachment, runnable, given, config)
    return Call(active, active.run, lambda run: send(run.input), form())


def _streamed_events(method: Method, runnable: Any, /, *args: Any, **options: Any) -> Call | None:
    """A binding passes this straight to the runnable inside, which lacks the binding's hooks."""
    version = options.get("version") or field(vars(runnable).get("kwargs"), "version")
    if method.__name__ == "astream_events" and version != "v3":
        return _called(_Events, method, runnable, *args, **options)
    own = attachment_of(runnable)
    if own is not None and not is_call(own.target_class) and adds_hooks(own, entered()):
        what = 'stream_events(version="v3") of a binding; instrument the model or graph inside'
        refuse_if_guarded(what, Run, *ALL_CALLS, hooks=own.hooks)
    return None


def _transforming(name: str, method: Method) -> Method:
    """Its input is a stream too. That is gathered first only if a guard may want to judge it."""

    def translate(method: Method, runnable: Any, /, *args: Any, **options: Any) -> Call | None:
        if (call := _called(_Chunks, method, runnable, *args, **options)) is None:
            return None
        run = call.active.run
        chunks, run.input = run.input, None
        _, send = first_argument(method, runnable, args, options)
        return call._replace(send=lambda _: send(chunks))

    relaying = adapter().intercept(Run, translate, name == "atransform")(method)

    def wrapper(runnable: Any, /, *args: Any, **options: Any) -> Any:
        if _has_input_guard(runnable):
            return getattr(Runnable, name)(runnable, *args, **options)
        return relaying(runnable, *args, **options)

    return wrapper


@contain
def _has_input_guard(runnable: Any) -> bool:
    if (attachment := _attachment_for_run(runnable, None)) is None:
        return False
    here = entered()
    outer = internal.hooks_in_force(here) if here else internal.all_hooks(internal.hooks)
    return any(
        hook.rule.phase in ("before", "around") and internal.admits(hook.rule.selector, Run)
        for hook in (*outer, *internal.all_hooks(attachment.hooks))
    )


def _attachment_for_run(runnable: Any, config: Any) -> Attachment | None:
    """None if this call opens no run."""
    own, here = attachment_of(runnable), entered()
    if (here is None or here.run is None) and isinstance(config, dict):
        here = (locate(config.get("callbacks")) or (None, here))[1]
    if here is not None and (here.run is not None or isinstance(here, ModelCall | Retrieval)):
        # A model, a tool or a retriever brings its hooks to its own call.
        if own is None or is_call(own.target_class) or not adds_hooks(own, here):
            return None
    elif own is None:
        own = adapter().everywhere
        if not (own.active and is_chain(runnable)):
            return None
    return own if isinstance(runnable, Runnable) and not isinstance(runnable, GRAPHS) else None


def _new_run(attachment: Attachment, runnable: Any, given: Any, config: Any) -> GraphRun:
    name = name_of(runnable)
    attributes = {"gen_ai.operation.name": "invoke_workflow"}
    config = config if isinstance(config, dict) else {}  # A batch may have one for each input.
    found = locate(config.get("callbacks"))
    parent = found[0].parent(found[1]) if found and not internal.end_ns(found[1]) else None
    run = attachment.run(name, given, instance=runnable, parent=parent, attributes=attributes)
    internal.mark_as_request(run)
    limit(run, "a runnable takes one input; rewrite `input`", "args")
    with contain:
        bound = vars(runnable).get("config")
        add_metadata(run, field(config, "metadata"), field(bound, "metadata"))
        for source in (bound, config):
            session = field(field(source, "configurable"), *_SESSION_KEYS)
            run.session_id = run.session_id if session is None else str(session)
    return GraphRun(attachment, run)
