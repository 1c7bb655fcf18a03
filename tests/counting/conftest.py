import openai
import pytest

import agent_otel as ao
from agent_otel.testing import capture
from tests.support.model_server import ModelServer


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def client(model):
    with openai.OpenAI(base_url=model.url, api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture
def seen():
    with capture() as seen:
        yield seen
    ao.uninstrument()
