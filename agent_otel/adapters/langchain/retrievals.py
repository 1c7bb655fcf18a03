"""A retriever's call, or a search of a vector store, is a `Retrieval`."""

from __future__ import annotations

from typing import Any, Final

from langchain_core.retrievers import BaseRetriever
from langchain_core.vectorstores import VectorStoreRetriever

from ...kit import Adapter, Call, Patches, Retrieval, Seam, field, limit
from .run import GraphRun, Method, Site, site_of
from .runnables import first_argument

STORE: Final = Seam("langchain_core.vectorstores:VectorStore")

_RETRIEVER: Final = object()  # The key of the retriever, in its retrieval's state.
_SEARCHES: Final = (
    "max_marginal_relevance_search",
    "max_marginal_relevance_search_by_vector",
    "similarity_search",
    "similarity_search_by_vector",
    "similarity_search_with_relevance_scores",
    "similarity_search_with_score",
    "similarity_search_with_score_by_vector",
)


def watch_stores(adapter: Adapter[GraphRun], patches: Patches) -> None:
    for name in _SEARCHES:
        for twin in (name, f"a{name}"):
            wrap = adapter.intercept(Retrieval, _searched, twin != name)
            patches.patch_subclasses(STORE.value, twin, wrap)


def retrieved(method: Method, retriever: Any, /, *args: Any, **options: Any) -> Call | None:
    if not isinstance(retriever, BaseRetriever):
        return None
    config = args[1] if len(args) > 1 else options.get("config")
    if (site := site_of(retriever, field(config, "callbacks"))) is None:
        return None
    if site.is_in_body_of(Retrieval) and site.here and _is_same(site.here.state, retriever):
        return None
    source = retriever.vectorstore if isinstance(retriever, VectorStoreRetriever) else retriever
    name = retriever.name or type(source).__name__
    call = _new_call(site, name, *first_argument(method, retriever, args, options))
    call.op.state[_RETRIEVER] = retriever
    return call


def _is_same(state: Any, retriever: Any) -> bool:
    """A subclass calling its base, or the app's own `Retrieval` around this one."""
    return state.get(_RETRIEVER, retriever) is retriever


def _searched(method: Method, store: Any, /, *args: Any, **options: Any) -> Call | None:
    if (site := site_of(store)) is None or site.is_in_body_of(Retrieval):
        return None  # Its retriever, or another of its methods, has opened one.
    query, send = first_argument(method, store, args, options)
    if not method.__name__.endswith("by_vector"):
        return _new_call(site, type(store).__name__, query, send)
    call = _new_call(site, type(store).__name__, None, lambda _: send(query))
    limit(call.op, "this search is by a vector", "query")
    return call


def _new_call(site: Site, name: str, query: Any, send: Method) -> Call:
    return Call(site.active, site.place(Retrieval(name, query)), lambda op: send(op.query))
