"""No rule holds up the agent. Without a time limit, several of these would not end for years."""

import contextvars
import gc
import re
import threading
from pathlib import Path

import pytest

import agent_otel as ao
from agent_otel.telemetry.privacy import redaction, timed_calls
from agent_otel.testing import capture
from tests.support.otlp_receiver import wait_until
from tests.support.structured import structured
from tests.telemetry import exported

HEX = "0123456789abcdef" * 2_000
ENDLESS, STUCK = r"(a|aa)+$", "a" * 200 + "!"
WITHHELD = "[redacted]"


def arguments(seen, **given):
    ao.ToolCall("t", given).start().end()
    return structured(seen.spans[-1].attributes["gen_ai.tool.call.arguments"])


def overruns(seen):
    return seen.metric("agent_otel_limit_hits_total", limit="redaction_time")


@pytest.fixture
def searches(monkeypatch):
    """The texts that are given to the regex engine."""
    texts = []
    compile_rule = redaction._compile

    class Counted:
        def __init__(self, rule):
            self._pattern = compile_rule(rule)

        def finditer(self, text, **options):
            texts.append(text)
            return self._pattern.finditer(text, **options)

    monkeypatch.setattr(redaction, "_compile", Counted)
    return texts


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setenv("AGENT_OTEL_REDACT_TIMEOUT", "200")


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def test_an_overrun_withholds_that_whole_text_and_no_other(caplog):
    with capture(capture_content=True, redact=[r"sk-\w+", ENDLESS]) as seen:
        shown = arguments(seen, slow=f"sk-1 private {STUCK}", quick="sk-2 hello")

    assert shown == {"slow": WITHHELD, "quick": "[redacted] hello"}
    assert overruns(seen) == 1
    assert "regex number 2 in `redact`" in caplog.text
    assert "private" not in caplog.text


def test_a_quadratic_e_mail_rule_gives_up_on_a_long_token_once(searches):
    text = f"{HEX} bob@example.com"
    with capture(capture_content=True, redact=[r"[\w.+-]+@[\w.-]+"]) as seen:
        assert arguments(seen, text=text) == {"text": WITHHELD}
        searches.clear()
        for _ in range(3):
            ao.ModelCall("m", messages=[text]).start().end()

    assert searches == []
    assert overruns(seen) == 4
    assert b"bob@" not in exported.everything(seen)


def test_the_manuals_e_mail_rule_is_done_in_time():
    page = (Path(__file__).parents[2] / "docs/production.md").read_text()
    rule = re.search(r'EMAIL = r"(.*)"', page)[1]
    with capture(capture_content=True, redact=[rule]) as seen:
        shown = arguments(seen, text=f"{HEX} bob.b+x@example.com, a@b.c+d@e.f {HEX[:31_000]}")

    assert shown == {"text": f"{HEX} [redacted], [redacted] {HEX[:31_000]}"}


def test_thousands_of_slow_texts_share_one_operations_time(searches):
    texts = [f"{n} {STUCK[-70:]}" for n in range(2_000)]
    with capture(capture_content=True, redact=ENDLESS) as seen:
        call = ao.ToolCall("t", {"texts": texts}).start()
        call.attributes["gen_ai.system_instructions"] = STUCK
        call.end(ValueError(f"error {STUCK}"))

    assert len({text for text in searches if "aaa" in text}) <= 3
    assert b"a" * 40 not in exported.everything(seen)
    assert overruns(seen) > 2_000


def test_a_text_that_only_came_too_late_is_tried_again():
    with capture(capture_content=True, redact=ENDLESS) as seen:
        arguments(seen, texts=[*(f"{n}{STUCK}" for n in range(5)), "hello"])
        assert b"hello" not in exported.everything(seen)

        assert arguments(seen, texts=["hello"]) == {"texts": ["hello"]}


@pytest.mark.usefixtures("patient")
def test_a_conversation_is_redacted_once_by_regexes_and_by_a_function(searches):
    def function(text):
        searches.append(text)
        return text.replace("secret", WITHHELD)

    messages = [f"secret {n}" if n % 2 else f"plain {n}" for n in range(20)]
    for rule in ("secret", function):
        searches.clear()
        with capture(capture_content=True, redact=rule) as seen, ao.Run("a"):
            for count in range(1, 21):
                ao.ModelCall("m", messages=messages[:count]).start().end()

        assert searches == messages
        last = structured(seen.spans[-2].attributes["gen_ai.input.messages"])
        assert [each["parts"][0]["content"] for each in last[-2:]] == ["plain 18", "[redacted] 19"]


def test_what_is_remembered_is_bounded_and_holds_no_secret(searches, monkeypatch):
    monkeypatch.setattr(redaction, "MAX_CACHED", 10)
    monkeypatch.setattr(redaction, "MAX_CACHED_CHARACTERS", 1_000)
    with capture(capture_content=True, redact=r"sk-\d+") as seen:
        for others in ([f"{n}" for n in range(10)], ["sk-1" + " " * 1_000]):
            arguments(seen, text="sk-31337 first")
            arguments(seen, text=others)
            searches.clear()
            arguments(seen, text="sk-31337 first")
            assert "sk-31337 first" in searches

        held = repr(
            [vars(each) for each in gc.get_objects() if type(each) is redaction._ResultCache]
        )
        assert "[redacted] first" in held
        assert "sk-31337" not in held


def test_a_function_that_hangs_is_left_behind_and_its_late_answer_is_used(release, caplog):
    asked = []

    def function(text):
        asked.append(text)
        if text == "slow secret":
            release.wait()
        return text.replace("secret", "*")

    with capture(capture_content=True, redact=function) as seen, ao.Run("a"):
        wait_until(lambda: arguments(seen, text="") == {"text": ""})
        for _ in range(3):
            assert arguments(seen, text="slow secret") == {"text": WITHHELD}
        assert overruns(seen) >= 3
        wait_until(lambda: arguments(seen, text="other secret") == {"text": "other *"})
        release.set()
        wait_until(lambda: arguments(seen, text="slow secret") == {"text": "slow *"})

    assert asked.count("slow secret") == 1
    assert "the function in `redact`" in caplog.text


def test_a_function_that_always_hangs_takes_few_threads(release, monkeypatch):
    monkeypatch.setenv("AGENT_OTEL_REDACT_TIMEOUT", "0.05")
    asked = []
    with capture(
        capture_content=True, redact=lambda t: (asked.append(t), release.wait(), t)[2]
    ) as seen:
        for n in range(200):
            ao.ModelCall("m", messages=[f"secret {n}"]).start().end()
        assert len(asked) <= timed_calls.MAX_OVERDUE
        assert overruns(seen) == 200
        assert b"secret" not in exported.everything(seen)


@pytest.mark.usefixtures("patient")
def test_a_function_sees_the_callers_context_variables_and_keeps_its_thread():
    mask, threads = contextvars.ContextVar("mask"), set()
    mask.set("#")

    def function(text):
        threads.add(threading.get_ident())
        return text.replace("secret", mask.get())

    with capture(capture_content=True, redact=function) as seen:
        for n in range(20):
            assert arguments(seen, text=f"secret {n}") == {"text": f"# {n}"}

    assert len(threads) == 1


@pytest.mark.usefixtures("patient")
def test_a_functions_failure_is_not_remembered():
    answers = iter([None, "*"])
    with capture(capture_content=True, redact=lambda t: next(answers) if t == "x" else t) as seen:
        with ao.Run("a"):
            assert [arguments(seen, text="x")["text"] for _ in range(2)] == [WITHHELD, "*"]
        seen.hook_errors.clear()


request = threading.local()
request_secret = contextvars.ContextVar("secret")


class Masker:
    def __call__(self, text):
        return text.replace(self.secret, "*")

    @property
    def secret(self):
        return getattr(request, "secret", "nothing")


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize(
    "function",
    [
        lambda text: text.replace(request_secret.get(), "*"),
        lambda text: text.replace(getattr(request, "secret", "nothing"), "*"),
        Masker(),
    ],
    ids=["context variable", "thread-local", "thread-local in an object"],
)
def test_a_function_may_know_each_requests_own_secret(function):
    with capture(capture_content=True, redact=function) as seen:
        for secret, shown in (("one", "* two"), ("two", "one *")):
            request.secret = secret
            request_secret.set(secret)
            with ao.Run("a"):
                assert arguments(seen, text="one two") == {"text": shown}
