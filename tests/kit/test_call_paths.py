"""The kit's calls, streams and turns, with plain functions in a framework's place."""

import pytest

import agent_otel as ao
from agent_otel import kit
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
