import gc
import io
import weakref
from contextlib import suppress

import pytest
from rich.cells import cell_len

import agent_otel as ao
from agent_otel.telemetry.signals.waterfall import MAX_ROWS, console_hooks, waterfall_hooks
from tests.reference.scripts import BAD_PLAN, DELEGATE, PLAN, READ, READ_MISSING


@pytest.fixture
def printed(capsys, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    ao.hooks.add(console_hooks())

    def lines():
        out, err = capsys.readouterr()
        assert out == ""
        return err.splitlines()

    return lines


def test_bars_and_figures_are_those_of_the_operations(printed):
    run = ao.Run("support").start(at=1000)
    call = ao.ModelCall("small", parent=run).start(at=1000)
    call.usage, call.cost = ao.Usage(100, 20), 0.0125
    call.end(at=1007)
    ao.ToolCall("search", parent=run).start(at=1010).end(TimeoutError("private"), at=1010.25)
    run.end(at=1014)
    assert printed() == [
        "span                                             time tokens      cost outcome",
        "invoke_agent support           ██████████████  14.0 s    120 $0.012500 ok",
        "  chat small                   ███████          7.0 s    120 $0.012500 ok",
        "  execute_tool search                    █     250 ms                  error",
        "    (error: TimeoutError)",
    ]


def test_it_shows_each_span_once_and_no_content(printed, scripted, seen):
    scripted(BAD_PLAN, PLAN, READ_MISSING, DELEGATE, READ, "private", "private").run("private")
    lines = printed()
    names = [line[:30].strip() for line in lines[1:] if "█" in line]
    assert names == [span.name for span in sorted(seen.spans, key=lambda span: span.start_time)]
    assert "    (rejected by critic)" in lines
    assert not [word for word in ("private", "alpha", ".txt", "step 1") if word in str(lines)]


def test_names_stay_text_within_80_columns(printed):
    with suppress(ao.Stop), ao.Run("[red]a\x1b[2J"):
        ao.Action("天気" * 50).start()
        raise ao.Stop(by="line\nbreak\u202e" * 20)
    lines = printed()
    assert lines[1].startswith("invoke_agent [red]a")
    assert all(line.isprintable() and cell_len(line) <= 80 for line in lines)
    assert "..." in lines[3]
    assert lines[3].endswith("abandoned")


def test_a_stream_that_is_not_utf_8_gets_ascii():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    with ao.Run("café", hooks=waterfall_hooks(lambda waterfall: waterfall.print(stream))):
        pass
    assert b"invoke_agent caf\\xe9           ##############" in stream.buffer.getvalue()


def test_a_huge_run_is_cut_visibly_and_its_calls_are_not_kept(seen):
    waterfalls, calls = [], weakref.WeakSet()
    with ao.Run("long", hooks=waterfall_hooks(waterfalls.append)):
        for number in range(MAX_ROWS + 99):
            with ao.ToolCall("poll") as call:
                calls.add(call)
                if number == MAX_ROWS:
                    call.fail("late")
        del call
        seen.operations.clear()
        gc.collect()
        assert len(calls) == 0
    waterfalls[0].print(stream := io.StringIO())
    lines = stream.getvalue().splitlines()
    assert lines[1 + MAX_ROWS :] == ["[100 more spans are not shown; 1 failed]"]


def test_a_call_that_outlives_its_run_is_shown_as_open(printed):
    def words():
        yield "one"

    with ao.Run("support"):
        stream = ao.ModelCall("small").call(lambda call: words())
    assert printed()[2].endswith(" open")
    assert (list(stream), printed()) == (["one"], [])
