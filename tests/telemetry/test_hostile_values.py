import json
import logging
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from itertools import count

import pytest
import wrapt
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import agent_otel as ao
from agent_otel.core.usage import MAX_TOKENS
from agent_otel.telemetry.privacy import sanitise
from agent_otel.testing import capture
from tests.support import conventions
from tests.support.structured import plain, structured
from tests.telemetry import exported

BIDI_CONTROLS = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")


class Unprintable(Exception):
    def __repr__(self):
        raise RuntimeError

    __str__ = __repr__


class Untouchable:
    def __getattr__(self, name):
        raise RuntimeError

    def __bool__(self):
        raise RuntimeError


class UnboundProxy:
    """Even `isinstance` raises on it."""

    @property
    def __class__(self):
        raise RuntimeError


class Endless(Mapping):
    def __iter__(self):
        return count()

    def __getitem__(self, key):
        return self if isinstance(key, int) else {}[key]

    def __len__(self):
        return 10**12


def nested(depth, width=1):
    value = "core"
    for _ in range(depth):
        value = dict.fromkeys(map(str, range(width)), value)
    return value


cycle = []
cycle.append(cycle)
HOSTILE = {
    "none": None,
    "bytes": b"\xff\x00",
    "surrogate": "\ud83e",
    "control characters": "a\n\x1b[2J\x00\u202e",
    "nan": float("nan"),
    "huge number": 10**5000,
    "65 bits": 2**64,
    "decimal": Decimal("1.5"),
    "cycle": cycle,
    "deep": nested(5_000),
    "deep and wide": nested(12, 3),
    "unprintable": Unprintable(),
    "untouchable": Untouchable(),
    "unbound proxy": UnboundProxy(),
    "proxy for text": wrapt.ObjectProxy('{"a": 1}'),
    "odd keys": {None: 1, "": 2, (1, 2): 3, "\ud83e": 4},
    "ten megabytes": "\U0001f600" * 2_500_000,
    "many items": [[]] * 100_000,
    "broken json": "[" * 50_000,
}


def use_everywhere(value):
    attributes = {"mine": value}
    with ao.Run("a", value, session_id=value, user_id=value, attributes=attributes) as run:
        with ao.Step(value, attributes=attributes), ao.Plan() as plan:
            plan.steps = plan.reasoning = value
        with ao.ModelCall("m", value, [{"role": "user", "content": value}, value]) as call:
            call.usage = ao.Usage(MAX_TOKENS, 1, cache_read_tokens=value)
            call.response_model = call.output = value
        with ao.ToolCall(value, {"x": value}, value) as tool:
            tool.output = value
        with ao.Action(value, value) as action:
            action.fail(ValueError(value))
        with ao.ToolCall("t") as tool:
            tool.reject(value, by=value)
        ao.emit(value, x=value, **{"gen_ai.tool.call.result": value})
        run.output = value


def assert_all_arrives(seen):
    request = exported.traces(seen)
    spans = request.resource_spans[0].scope_spans[0].spans
    assert [len(span.attributes) for span in spans] == [len(s.attributes) for s in seen.spans]
    assert len(spans) == 6
    assert max(span.ByteSize() for span in spans) < 3 * 2**20
    conventions.check(request, exported.metrics(seen))
    for fields in (*(s.attributes for s in seen.spans), *(log.attributes for log in seen.logs)):
        json.dumps(plain(fields), allow_nan=False, ensure_ascii=False).encode()
    for character in "".join(span.name for span in seen.spans):
        assert unicodedata.category(character) not in ("Cc", "Cs", "Zl", "Zp")
        assert unicodedata.bidirectional(character) not in BIDI_CONTROLS
    assert seen.span("chat m").attributes["gen_ai.usage.input_tokens"] == MAX_TOKENS


@pytest.mark.parametrize("content", [False, True])
@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_value_harms_neither_the_agent_nor_any_span(name, content, caplog):
    caplog.set_level(logging.INFO)
    with capture(capture_content=content) as seen:
        use_everywhere(HOSTILE[name])
    assert_all_arrives(seen)
    assert all(span.name.isprintable() for span in seen.spans)
    assert {record.name for record in caplog.records} == {"agent_otel"}
    assert all(record.getMessage().isprintable() for record in caplog.records)


any_text = st.text(st.characters() | st.characters(categories=["Cs", "Cc"]), max_size=8)
MESSAGE_WORDS = "role content type parts text tool_calls function choices messages tool image_url"
words = st.sampled_from(MESSAGE_WORDS.split()) | any_text
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.binary(max_size=4) | words,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(words | st.integers(), inner, max_size=3)
    ),
    max_leaves=12,
)


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
@given(values)
@example("\u00a0\u200c\U0003134b")  # Harmless and kept, though `str.isprintable` is false for each.
def test_any_value_survives_the_real_otlp_encoder(value):
    with capture(capture_content=True, redact=["e"]) as seen:
        use_everywhere(value)
    assert_all_arrives(seen)


def test_a_models_name_is_not_asked_for_its_truth(seen):
    with ao.ModelCall(Untouchable()):
        pass
    assert len(seen.spans) == 1


def test_a_missing_name_is_left_out(seen):
    with ao.Run(None, attributes={"unset": None}), ao.ModelCall(None):
        pass
    assert [span.name for span in seen.spans] == ["chat", "invoke_agent"]
    assert b"None" not in exported.everything(seen)


def test_work_is_bounded_by_the_limit_and_not_by_the_value():
    read = []
    copier = sanitise.Copier(redact=lambda text: read.append(len(text)) or "")
    copier.copy(["x" * 10_000_000] * 1_000)
    assert sum(read) < 2 * sanitise.MAX_TOTAL_TEXT
    assert "[cut" in json.dumps(sanitise.Copier().copy(Endless()))


@pytest.mark.agent_otel(capture_content=True)
def test_a_one_shot_iterator_is_not_read(seen):
    items = iter([1, 2])
    assert ao.ToolCall("t", {"items": items}).call(lambda call: "done") == "done"
    assert list(items) == [1, 2]


@pytest.mark.agent_otel(capture_content=True)
@pytest.mark.parametrize(
    ("limit", "call", "mark"),
    [
        ("name_length", lambda: ao.ToolCall("n" * 257), "n[cut]"),
        ("content_size", lambda: ao.ToolCall("t", {"x": "x" * 64_005}), "x[cut: 5 characters]"),
        ("content_size", lambda: ao.ToolCall("t", {"x": [0] * 5_004}), "[cut: 5 items]"),
        ("content_depth", lambda: ao.ToolCall("t", nested(21)), "[cut: nested too deeply]"),
        ("attributes", lambda: ao.ToolCall("t", attributes=nested(1, 500)), "'95': 'core'"),
    ],
)
def test_a_limit_cuts_visibly_and_is_counted_for_the_agent(seen, limit, call, mark):
    with ao.Run("a"), call():
        pass
    assert mark in str(dict(seen.spans[0].attributes))
    assert seen.metric("agent_otel_limit_hits_total", limit=limit, gen_ai_agent_name="a") == 1
    assert seen.metric("agent_otel_limit_hits_total") == 1


def test_a_proxy_for_text_is_exported_as_the_text():
    text = wrapt.ObjectProxy("s-1")
    with capture(capture_content=True) as seen, ao.Run("a", text, session_id=text):
        pass
    attributes = seen.span("invoke_agent a").attributes
    assert attributes["gen_ai.conversation.id"] == "s-1"
    assert structured(attributes["gen_ai.input.messages"])[0]["parts"][0]["content"] == "s-1"
