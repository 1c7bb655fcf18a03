"""Retrievers, vector stores and embedders."""

import openai
import pytest
from langchain_classic.embeddings import CacheBackedEmbeddings
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.retrievers import BaseRetriever
from langchain_core.stores import InMemoryByteStore
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings

import agent_otel as ao
from tests.support.model_script import Say, Tokens

pytestmark = pytest.mark.usefixtures("driver")

EMBEDDER = "text-embedding-3-small"
DOLLARS_PER_TOKEN = 0.02 / 1e6


def vectors(model, *counts):
    return model.script(*(Say("", tokens=Tokens(count)) for count in counts))


@pytest.fixture
def embedder(driver):
    options = driver.client_options()
    return OpenAIEmbeddings(
        model=EMBEDDER, chunk_size=1, check_embedding_ctx_length=False, **options
    )


class Shelf(InMemoryVectorStore):
    """Its search needs no numpy."""

    def _similarity_search_with_score_by_vector(self, embedding, k=4, **options):
        return [(Document(each["text"]), 1.0, embedding) for each in self.store.values()][:k]


class Counting(Embeddings):
    def embed_documents(self, texts):
        return [[float(len(text))] for text in texts]

    def embed_query(self, text):
        return self.embed_documents([text])[0]


@pytest.fixture
def store():
    return Shelf.from_texts(["a", "b", "c"], Counting())


@pytest.mark.parametrize("is_async", [False, True])
async def test_embeddings_count_once(model, exported, embedder, is_async):
    ao.instrument()
    script = vectors(model, 100, 200, 400)
    if is_async:
        await embedder.aembed_documents([script.prompt] * 2)
        vector = await embedder.aembed_query(script.prompt)
    else:
        embedder.embed_documents(texts=[script.prompt] * 2)
        vector = embedder.embed_query(script.prompt)

    seen = exported()
    assert vector == [0.6, 0.8]
    assert [span.name for span in seen.spans] == [f"embeddings {EMBEDDER}"] * 2
    assert [span.attributes["gen_ai.usage.input_tokens"] for span in seen.spans] == [300, 400]
    spent = seen.count("agent_otel.cost.usd", gen_ai_provider_name="openai")
    assert spent == pytest.approx(700 * DOLLARS_PER_TOKEN)


def test_a_cache_is_charged_only_for_what_it_passes_on(model, exported, embedder):
    ao.instrument()
    cache = CacheBackedEmbeddings.from_bytes_store(
        embedder, InMemoryByteStore(), key_encoder="sha256"
    )
    script = vectors(model, 100)
    assert cache.embed_documents([script.prompt]) == cache.embed_documents([script.prompt])

    seen = exported()
    assert [span.name for span in seen.spans] == [f"embeddings {EMBEDDER}"]
    assert seen.metric_tokens().input == 100


def test_an_apps_own_embedder_is_named_and_priced_by_its_request(driver, model, exported):
    client = openai.OpenAI(**driver.client_options())

    class Own(Counting):
        def embed_query(self, text):
            return client.embeddings.create(model=EMBEDDER, input=text).data[0].embedding

    ao.instrument()
    Own().embed_query(vectors(model, 100).prompt)

    [span] = exported().spans
    assert span.name == f"embeddings {EMBEDDER}"
    assert span.attributes["agent_otel.cost_usd"] == pytest.approx(100 * DOLLARS_PER_TOKEN)


class Local(Counting):
    def __init__(self):
        self.session = type("InferenceSession", (), {"__module__": "onnxruntime.capi"})()


class Hosted(Counting):
    """As one that posts to a server, with a key from the environment."""

    def __init__(self):
        self.model, self.url = "acme-1", "http://127.0.0.1"


@pytest.mark.parametrize("kind", [Local, DeterministicFakeEmbedding, Hosted, Counting])
def test_only_an_embedder_that_is_known_to_be_local_is_free(exported, kind):
    embedder = kind(size=2) if kind is DeterministicFakeEmbedding else kind()
    ao.instrument()
    try:
        with ao.Run("indexer", hooks=ao.policies.budget(cost=1e-6, tokens=10)):
            for _ in range(2):
                embedder.embed_documents(["word " * 1000])
        is_stopped = False
    except ao.Stop:
        is_stopped = True

    assert is_stopped == (kind in (Hosted, Counting))
    assert exported().count("agent_otel.unpriced.calls") == is_stopped


SEARCHES = {
    "retriever": lambda store: store.as_retriever(search_kwargs={"k": 2}).invoke("q"),
    "async retriever": lambda store: store.as_retriever(search_kwargs={"k": 2}).ainvoke("q"),
    "store": lambda store: store.similarity_search(query="q", k=2),
    "async store": lambda store: store.asearch("q", "similarity", k=2),
}


@pytest.mark.parametrize("how", SEARCHES)
async def test_a_search_is_one_retrieval_over_its_embedding(exported, store, how):
    ao.instrument()
    found = SEARCHES[how](store)
    assert len(await found if how.startswith("async") else found) == 2

    seen = exported()
    search, embedding = seen.spans
    assert (search.name, embedding.name) == ("retrieval Shelf", "embeddings Counting")
    assert search.attributes["agent_otel.retrieval.documents"] == 2
    assert embedding.parent_id == search.span_id
    assert seen.count("gen_ai.retrieval.duration") == 1


def test_guards_rewrite_a_query_and_filter_its_documents(driver, exported):
    class Echo(BaseRetriever):
        def invoke(self, input, config=None):
            return super().invoke(input, config)

        def _get_relevant_documents(self, query):
            return [Document(query), Document("private")]

    hooks = ao.Hooks()
    hooks.before(ao.Retrieval)(lambda search: setattr(search, "query", search.query + "!"))
    hooks.after(ao.Retrieval)(lambda search: setattr(search, "output", search.output[:1]))
    retriever = ao.instrument(Echo(name="manuals"), hooks=hooks)

    assert retriever.invoke("q") == [Document("q!")]
    assert [s.name for s in exported().spans] == ["invoke_workflow manuals", "retrieval manuals"]
