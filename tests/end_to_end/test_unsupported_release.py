"""`instrument()` beside a LangGraph that it cannot attach to: no guard is lost without an error."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.otlp_receiver import clean_env

OLD = """
from importlib import metadata
installed = metadata.version
metadata.version = lambda name: "0.6.0" if name == "langgraph" else installed(name)
"""
MOVED = "from langgraph.pregel import Pregel; Pregel.stream = lambda graph: None"
IMPORT = "import langgraph.graph"
ATTACH = "ao.instrument()"
GUARD = "ao.hooks.before(ao.ToolCall, name='forbid')(lambda call: False)"


def run(folder, *lines, command=(sys.executable,), **variables):
    (folder / "app.py").write_text("\n".join(("import agent_otel as ao", *lines, "print('ran')")))
    environment = clean_env(OTEL_SDK_DISABLED="true", **variables)
    return subprocess.run(
        [*command, folder / "app.py"], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "lines",
    [
        (OLD, IMPORT, GUARD, ATTACH),
        (OLD, IMPORT, ATTACH, GUARD),
        (OLD, ATTACH, GUARD, IMPORT),
        (OLD, "ao.instrument(hooks=ao.policies.budget(cost=1))", IMPORT),
        (OLD, IMPORT, ATTACH, "ao.Run('r', hooks=ao.policies.budget(cost=1)).call(print)"),
        (MOVED, ATTACH, GUARD),
    ],
    ids=["attach last", "guard last", "import last", "own hooks", "run last", "moved seam"],
)
def test_whichever_comes_last_is_refused(lines, tmp_path):
    done = run(tmp_path, *lines)
    assert (done.returncode, done.stdout) == (1, "")
    cause = done.stderr.splitlines()[-1]
    assert "cannot judge the agents of LangChain" in cause
    assert ("too old" if OLD in lines else "Pregel.stream") in cause


@pytest.mark.parametrize(
    ("lines", "warns"),
    [
        ((IMPORT, ATTACH, "ao.hooks.on_end()(print)", "ao.hooks.before(ao.Plan)(print)"), True),
        ((ATTACH, GUARD), True),
        ((IMPORT, GUARD, "ao.instrument(skip=[' LangGraph '])"), False),
        ((IMPORT, ATTACH, "ao.uninstrument()", GUARD), True),
    ],
    ids=["no guard of its calls", "not imported", "skipped", "undone"],
)
def test_a_program_that_loses_no_guard_runs(lines, warns, tmp_path):
    done = run(tmp_path, OLD, *lines)
    assert done.stdout == "ran\n", done.stderr
    assert ("not attached" in done.stderr) == warns


@pytest.mark.parametrize(
    ("skip", "status", "said"),
    [
        ("", 1, "cannot judge the agents of LangChain"),
        ("strands, langchain\r\n", 0, ""),
        ("langchian", 2, "AGENT_OTEL_SKIP: no framework is called 'langchian'"),
    ],
)
def test_the_same_holds_for_a_program_that_is_run_untouched(skip, status, said, tmp_path):
    command = (Path(sys.executable).with_name("agent-otel"), "run")
    done = run(tmp_path, OLD, GUARD, IMPORT, command=command, AGENT_OTEL_SKIP=skip)
    assert done.returncode == status
    assert said in done.stderr
