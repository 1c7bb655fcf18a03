"""The kit's calls, streams and turns, with plain functions in a framework's place."""

from dataclasses import dataclass

import pytest

import agent_otel as ao
from agent_otel import kit
from agent_otel.core import internal
from agent_otel.kit import Reading

pytestmark = pytest.mark.usefixtures("capture")

FRAMEWORK = kit.Framework(name="toy", title="Toy", adapter=__name__, targets="", packages=("toy",))


class ToyRun(kit.ActiveRun):
    pass


class HaltingRun(kit.ActiveRun):
    carrier = kit.Halt
    defers_tool_errors = True


class ToyAdapter(kit.Adapter):
    def accepts(self, target):
        return True

    def features(self):
        return []


class Agent:
    pass


class Results(kit.Format):
    """The framework returns a tool's exception, in a dict."""

    def read(self, op, result):
        return Reading(result.get("value"), result.get("error"))

    def write(self, op, output, original):
        return {"value": output}

    def write_error(self, op, text):
        return {"error": text}


class Words(kit.StreamFormat):
    output_limit = None

    def begin(self, op):
        self.words = []

    def read_chunk(self, op, chunk):
        self.words.append(chunk)

    def read(self, op, result):
        return Reading(" ".join(self.words))

    def write(self, op, output, original):
        return output.split()


@pytest.fixture
def hooks():
    return ao.Hooks()


@pytest.fixture
def begin(hooks, monkeypatch):
    monkeypatch.setattr(kit.Adapter, "loaded", {})

    def begin(run_class=ToyRun):
        adapter = ToyAdapter(FRAMEWORK, run_class)
        return adapter.begin_run(adapter.instrument(Agent(), hooks, None), "toy")

    return begin


def in_run(active, work):
    return active.call_sync(active.run, lambda run: work())


def test_around_retries_a_failure_that_the_framework_returns(begin, hooks):
    @hooks.around(ao.ToolCall)
    def retry(call, proceed):
        try:
            return proceed()
        except OSError:
            return proceed()

    active, results = begin(), [{"error": OSError()}, {"value": 3}]
    attempts = iter(results)

    def use():
        return active.call_sync(ao.ToolCall("add"), lambda op: next(attempts), Results())

    assert in_run(active, use) is results[1]


def test_the_framework_gets_its_own_result_when_no_hook_recovers(begin):
    active, call, result = begin(), ao.ToolCall("add"), {"error": OSError()}

    assert in_run(active, lambda: active.call_sync(call, lambda op: result, Results())) is result
    assert (call.outcome, call.error) == ("error", result["error"])


def test_a_crash_in_reading_leaves_the_result_alone(begin, capture):
    active, result = begin(), ["no dict"]

    def use():
        return active.call_sync(ao.ToolCall("add"), lambda op: result, Results())

    assert in_run(active, use) is result
    assert [name for name, _ in capture.hook_errors] == ["toy adapter"]
    capture.hook_errors.clear()


def test_a_stop_gets_past_a_framework_that_catches_every_exception(begin, hooks):
    hooks.before(ao.ModelCall)(lambda call: ao.Stop("enough"))
    active, retries = begin(HaltingRun), []

    def loop():
        try:
            active.call_sync(ao.ModelCall("m"), lambda op: "asked")
        except Exception:
            retries.append(1)

    with pytest.raises(ao.Stop, match="enough"):
        in_run(active, loop)
    assert retries == []


def test_a_tool_guards_crash_is_answered_and_then_ends_the_run(begin, hooks, capture):
    hooks.before(ao.ToolCall)(lambda call: {}["path"])
    active, answers = begin(HaltingRun), []

    def loop():
        answers.append(active.call_sync(ao.ToolCall("add"), lambda op: {"value": 3}, Results()))

    with pytest.raises(KeyError, match="path"):
        in_run(active, loop)
    assert answers == [{"error": "This tool call was interrupted."}]
    capture.hook_errors.clear()


@pytest.fixture(params=["sync", "async"])
def read(request, begin):
    """Stream a model call's words into a list, which is returned even if that raises."""

    async def read(call, words, form, into):
        active = begin()
        with active.run:
            if request.param == "sync":
                into.extend(active.stream_sync(call, lambda op: words, form))
            else:
                async for word in active.stream(call, lambda op: words, form):
                    into.append(word)
        return into

    return read


async def test_no_chunk_of_a_refused_answer_reaches_the_reader(read, hooks):
    hooks.after(ao.ModelCall)(lambda call: "secret" not in call.output)
    seen = []
    with pytest.raises(ao.Reject):
        await read(ao.ModelCall("m"), ["a", "secret"], Words(), seen)
    assert seen == []


async def test_a_rewritten_answer_is_streamed_in_the_originals_place(read, hooks):
    hooks.after(ao.ModelCall)(lambda call: setattr(call, "output", "a riddle"))
    assert await read(ao.ModelCall("m"), ["a", "secret"], Words(), []) == ["a", "riddle"]


async def test_an_answer_that_is_already_out_cannot_be_rewritten(read, hooks, capture):
    hooks.after(ao.ModelCall)(lambda call: setattr(call, "output", "a riddle"))
    with pytest.raises(ao.HookError, match="already been delivered"):
        await read(ao.ModelCall("m"), ["a", "secret"], kit.StreamFormat(), [])
    capture.hook_errors.clear()


@dataclass
class Reply:
    text: str


class Replies(kit.ResponseStream):
    def join(self, chunks):
        return Reply("".join(chunks))

    def split(self, output):
        return [output.text]


def replies_for(hooks, is_live):
    with ao.Run("probe", hooks=hooks) as run:
        return Replies(internal.chain_under(run, ao.ModelCall), is_live)


@pytest.mark.parametrize("is_edited", [False, True])
async def test_an_edit_in_place_of_a_joined_answer_reaches_the_reader(read, hooks, is_edited):
    @hooks.after(ao.ModelCall)
    def redact(call):
        if is_edited:
            call.output.text = "a riddle"

    seen = await read(ao.ModelCall("m"), ["a ", "secret"], replies_for(hooks, False), [])
    assert seen == (["a riddle"] if is_edited else ["a ", "secret"])


async def test_an_edit_in_place_of_a_delivered_answer_fails_closed(read, hooks):
    hooks.after(ao.ModelCall)(lambda call: setattr(call.output, "text", "a riddle"))
    with pytest.raises(ao.HookError, match="already been delivered"):
        await read(ao.ModelCall("m"), ["a ", "secret"], replies_for(hooks, True), [])


@pytest.mark.parametrize("kind", [ao.ModelCall, ao.ToolCall])
async def test_a_reader_that_leaves_gets_the_error_of_the_sources_clean_up(begin, kind):
    def source(op):
        try:
            yield "first"
        finally:
            raise OSError("reset")

    async def async_source(op):
        try:
            yield "first"
        finally:
            raise OSError("reset")

    active = begin(HaltingRun)
    with active.run:
        chunks = active.stream_sync(kind("m"), source, kit.StreamFormat())
        next(chunks)
        with pytest.raises(OSError, match="reset"):
            chunks.close()

        chunks = active.stream(kind("m"), async_source, kit.StreamFormat())
        await anext(chunks)
        with pytest.raises(OSError, match="reset"):
            await chunks.aclose()


def patient():
    try:
        yield "first"
    except TimeoutError:
        yield "recovered"


async def async_patient():
    try:
        yield "first"
    except TimeoutError:
        yield "recovered"


async def test_what_the_reader_throws_reaches_the_source(begin):
    active = begin()
    with active.run:
        chunks = active.stream_sync(ao.ModelCall("m"), lambda op: patient(), kit.StreamFormat())
        assert [next(chunks), chunks.throw(TimeoutError()), *chunks] == ["first", "recovered"]

        chunks = active.stream(ao.ModelCall("m"), lambda op: async_patient(), kit.StreamFormat())
        assert [await anext(chunks), await chunks.athrow(TimeoutError())] == ["first", "recovered"]
        await chunks.aclose()


@pytest.mark.parametrize(("is_done", "outcome"), [(False, "cancelled"), (True, "ok")])
def test_leaving_a_stream_cancels_it_unless_it_is_done(begin, is_done, outcome):
    active, form = begin(), kit.StreamFormat()
    form.is_done = lambda op: is_done
    chunks = active.stream_sync(active.run, lambda run: patient(), form)
    next(chunks)
    chunks.close()
    assert active.run.outcome == outcome


async def test_a_veto_of_finishing_is_followed_up_until_the_limit(begin, hooks):
    hooks.after(ao.Step)(lambda step: ao.Reject("check again"))
    active, asked = begin(), []

    async def ask(messages):
        asked.append(messages)
        return "done"

    def loop(run):
        return active.take_turn("go", ask, bool, lambda reply, reason: reason, limit=2)

    with pytest.raises(ao.Reject, match="check again"):
        await active.call(active.run, loop)
    assert asked == ["go", "check again"]


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_call_that_cannot_be_translated_runs_only_if_unguarded(begin, hooks, capture, is_guarded):
    if is_guarded:
        hooks.before(ao.ToolCall, name="judge")(lambda call: None)
    active, ran = begin(), []
    intercept = active.attachment.adapter.intercept(ao.ToolCall, lambda original, name: name.gone)
    tool = intercept(ran.append)

    with active.run:
        if is_guarded:
            with pytest.raises(ao.HookError, match="'judge' cannot judge"):
                tool("add")
        else:
            tool("add")
    assert ran == ([] if is_guarded else ["add"])
    capture.hook_errors.clear()


async def test_an_async_method_stays_async_inside_another_librarys_plain_wrapper(begin, hooks):
    async def add():
        return {"value": 3}

    def translate(original):
        return kit.Call(active, ao.ToolCall("add"), lambda op: original(), Results())

    hooks.after(ao.ToolCall)(lambda call: setattr(call, "output", call.output + 1))
    active = begin()
    tool = active.attachment.adapter.intercept(ao.ToolCall, translate, is_async=True)(lambda: add())

    with active.run:
        assert await tool() == {"value": 4}
