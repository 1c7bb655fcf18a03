"""Runs the contract on the framework of `--framework` or `--driver`: see `drivers/base.py`."""

import asyncio
import collections
import logging
import os
from pathlib import Path

import pytest

import agent_otel as ao
from agent_otel.core import diagnostics
from agent_otel.kit import seams
from agent_otel.kit.adapter import adapter_for
from tests.frameworks import applicability
from tests.frameworks.exported import Exported
from tests.frameworks.loading import load_driver
from tests.frameworks.tools import Toolbox
from tests.frameworks.waiting import until
from tests.support.model_server import ModelServer
from tests.support.otlp_receiver import OtlpReceiver, clean_env

OPT_OUTS = {
    "ANONYMIZED_TELEMETRY": "false",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
CHECKOUT = Path(__file__).resolve().parents[2]


def pytest_addoption(parser):
    parser.addoption("--framework", help="the name of a driver in tests/frameworks/drivers")
    parser.addoption("--driver", help="your own driver: a file's path, or a module's name")


def pytest_configure(config):
    name, source = config.option.framework, config.option.driver
    if (name is None) == (source is None):
        raise pytest.UsageError("pass either --framework=NAME or --driver=FILE")
    if not Path(ao.__file__).resolve().is_relative_to(CHECKOUT):
        raise pytest.UsageError(f"agent_otel comes from another checkout: {ao.__file__}")
    for marker in applicability.MARKERS:
        config.addinivalue_line("markers", marker)
    environment = clean_env(**OPT_OUTS)
    os.environ.clear()
    os.environ.update(environment)
    # Last, because frameworks read their opt-outs on import.
    config.driver_class = load_driver(source or f"tests.frameworks.drivers.{name}")


def pytest_ignore_collect(collection_path, config):
    """`specific/test_NAME.py` and `specific/test_NAME_TOPIC.py` belong to framework NAME."""
    if collection_path.parent.name == "specific":
        return not f"{collection_path.stem}_".startswith(f"test_{config.option.framework}_") or None
    return None


def pytest_collection_modifyitems(config, items):
    for item in items:
        if reason := applicability.reason_to_skip(item, config.driver_class):
            item.add_marker(pytest.mark.skip(reason=reason))


def pytest_runtest_setup(item):
    applicability.require_methods(item, item.config.driver_class)


@pytest.fixture(scope="session")
def pipeline():
    """The product's own default pipeline, exporting to a real receiver."""
    with OtlpReceiver() as receiver:
        os.environ.update(receiver.variables)
        telemetry = ao.setup(service_name="contract")
        yield Exported(telemetry, receiver)
        telemetry.shutdown(30)


@pytest.fixture(scope="session")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def tools():
    return Toolbox()


@pytest.fixture
async def driver(request, model, tmp_path, exported, operations):
    driver = request.config.driver_class(model, tmp_path)
    exported.settle = driver.settle
    yield driver
    model.release_all()
    await driver.close()
    driver.settle()
    ao.uninstrument()
    await operations.all_ended()


@pytest.fixture(
    params=[
        "run",
        pytest.param("run_sync", marks=pytest.mark.needs("run_sync")),
        pytest.param("stream", marks=pytest.mark.needs("stream")),
    ]
)
def run_agent(request, driver):
    """Each way of running an agent, as a blocking function. For tests that are not async."""
    method = getattr(driver, request.param)
    if request.param == "run_sync":
        yield method
        return
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        yield lambda agent, prompt: runner.run(method(agent, prompt))


@pytest.fixture
def remove_seams(driver):
    """Choose the adapter's routes again, as for a release that lacks some paths."""
    adapter, look_up = adapter_for(driver.framework), seams.look_up

    def remove(paths):
        def look_up_others(path):
            if path in paths:
                raise AttributeError(path)
            return look_up(path)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(seams, "look_up", look_up_others)
            adapter.choose_routes()

    yield remove
    adapter.choose_routes()


@pytest.fixture
def exported(pipeline, crashes, caplog):
    """Also checks, after every test: the conventions, and that no context was left in a mess."""
    yield pipeline
    pipeline.forget()
    complaints = [
        record.getMessage()
        for record in caplog.get_records("call")
        if record.name.startswith("opentelemetry") and record.levelno >= logging.WARNING
    ]
    assert complaints == []


@pytest.fixture
def crashes():
    """`(name, exception)` for each crash that was contained. A test that expects one removes it."""
    seen = []

    def note(name, error, subject):
        seen.append((name, error))

    diagnostics.forget_warnings()
    diagnostics.crash_listeners.append(note)
    yield seen
    diagnostics.crash_listeners.remove(note)
    if seen:
        raise AssertionError(f"{seen[0][0]} crashed") from seen[0][1]


class Operations:
    """The ids of operations that started and ended."""

    def __init__(self):
        self.started, self.ended = {}, collections.Counter()

    @ao.hook_method("on_start")
    def start(self, op):
        self.started[op.id] = repr(op)

    @ao.hook_method("on_end")
    def end(self, op):
        self.ended[op.id] += 1

    async def all_ended(self):
        try:
            await until(lambda: self.started.keys() <= self.ended.keys(), timeout=30)
        except AssertionError:
            never = [name for id, name in self.started.items() if id not in self.ended]
            raise AssertionError(f"never ended: {never}") from None
        assert set(self.ended.values()) <= {1}


@pytest.fixture
def operations(pipeline):
    watcher = Operations()
    ao.hooks.add(watcher)
    yield watcher
    ao.hooks.clear()
