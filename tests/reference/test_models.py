import pytest

import agent_otel as ao
from agent_otel.reference import OpenAIModel
from agent_otel.reference.models import join_chunks


def chunk(**delta):
    return {"choices": [{"delta": delta}]}


def test_tool_calls_are_joined_from_interleaved_pieces():
    message = join_chunks(
        [
            chunk(role="assistant", content=None),
            chunk(tool_calls=[{"index": 0, "id": "a", "function": {"name": "search"}}]),
            chunk(tool_calls=[{"index": 1, "id": "b", "function": {"name": "list_files"}}]),
            chunk(tool_calls=[{"index": 0, "function": {"arguments": '{"text":'}}]),
            chunk(tool_calls=[{"index": 0, "function": {"name": None, "arguments": ' "x"}'}}]),
            {"choices": [], "usage": {}},
        ]
    )
    assert [(call["id"], call["function"]) for call in message["tool_calls"]] == [
        ("a", {"name": "search", "arguments": '{"text": "x"}'}),
        ("b", {"name": "list_files", "arguments": ""}),
    ]


def test_a_split_character_is_joined_and_half_of_one_is_replaced():
    chunks = [chunk(content=piece) for piece in ("\ud83d", "\ude00 and ", "\ud83d")]
    assert join_chunks(chunks)["content"] == "\U0001f600 and \ufffd"


@pytest.mark.parametrize("url", ["localhost:8000/v1", "ftp://localhost", "http://localhost:x", ""])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(ao.ConfigError, match="URL must look like"):
        OpenAIModel("small", url)


def test_a_url_may_have_spaces_capitals_and_a_trailing_slash():
    attributes = OpenAIModel("small", " HTTP://LocalHost:8000/v1/ ").attributes
    assert (attributes["server.address"], attributes["server.port"]) == ("localhost", 8000)
