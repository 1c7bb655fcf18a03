"""The contract suite runs a driver from outside this repository, and explains each skip."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.otlp_receiver import clean_env

SUITE = Path(__file__).parents[1] / "frameworks"

DRIVER = """
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from agent_otel.adapters.frameworks import LANGCHAIN
from tests.frameworks.drivers.base import Driver
from tests.support.model_script import REQUEST_MODEL


class Theirs(Driver):
    framework = LANGCHAIN
    lacks = {"run_sync": "theirs never blocks"}

    def build(self, tools=(), *, name="worker"):
        model = ChatOpenAI(model=REQUEST_MODEL, **self.client_options())
        return create_agent(model, tools, name=name)

    async def run(self, agent, prompt):
        return (await agent.ainvoke({"messages": [("user", prompt)]}))["messages"][-1].text
"""


@pytest.fixture
def run_suite(tmp_path):
    def run(*arguments):
        options = ["-q", "-rsfE", "-p", "no:cacheprovider", f"--confcutdir={SUITE}"]
        path = os.pathsep.join([str(SUITE.parents[1]), str(tmp_path)])
        result = subprocess.run(
            [sys.executable, "-m", "pytest", *options, *arguments],
            cwd=tmp_path,
            env=clean_env(PYTHONPATH=path),
            capture_output=True,
            text=True,
        )
        return result.stdout + result.stderr

    return run


def test_a_case_passes_is_skipped_with_its_reason_or_fails_for_a_missing_method(
    run_suite, tmp_path
):
    # Named after its framework, which it must not shadow.
    driver = tmp_path / "their_tests" / "langchain.py"
    driver.parent.mkdir()
    driver.write_text(DRIVER)
    output = run_suite(f"--driver={driver}", SUITE, "-k", "a_guard_stops_the_tool")

    assert "LangChain and LangGraph: theirs never blocks" in output
    assert "Theirs must define `stream`, or give a reason in `lacks`" in output
    assert "1 passed, 1 skipped" in output
    assert "1 error" in output


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.py", "there is no driver at absent.py"),
        ("absent", "cannot import the driver absent"),
        ("tests.frameworks.tools", "must define one subclass of Driver, not 0"),
        ("unfinished", "Unfinished must set `framework`"),
    ],
)
def test_a_wrong_driver_is_a_usage_error(run_suite, tmp_path, source, message):
    (tmp_path / "unfinished.py").write_text(
        "from tests.frameworks.drivers.base import Driver\nclass Unfinished(Driver): ..."
    )
    assert message in run_suite(f"--driver={source}", SUITE)
