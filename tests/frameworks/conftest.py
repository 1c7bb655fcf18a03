"""Runs the contract against the framework named by `--framework`. See `drivers/base.py`."""

import asyncio
import collections
import importlib
import inspect
import logging
import os
from pathlib import Path

import pytest

import agent_otel as ao
from agent_otel.adapters import FRAMEWORKS
from agent_otel.core import diagnostics
from tests.frameworks.drivers.base import Driver
from tests.frameworks.exported import Exported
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
    parser.addoption("--framework", choices=[framework.name for framework in FRAMEWORKS])


def pytest_configure(config):
    if config.option.framework is None:
        raise pytest.UsageError("run `make test-framework-NAME`, or pass --framework=NAME")
    if not Path(ao.__file__).resolve().is_relative_to(CHECKOUT):
        raise pytest.UsageError(f"agent_otel comes from another checkout: {ao.__file__}")
    for marker in (
        "needs(name): collect only if the driver has this method or flag",
        "can(capability): collect unless the adapter declares this impossible",
        "cannot(capability): collect only if the adapter declares this impossible",
    ):
        config.addinivalue_line("markers", marker)
    environment = clean_env(**OPT_OUTS)
    os.environ.clear()
    os.environ.update(environment)


def pytest_ignore_collect(collection_path, config):
    """`specific/test_NAME.py` and `specific/test_NAME_TOPIC.py` belong to framework NAME."""
    if collection_path.parent.name == "specific":
        return not f"{collection_path.stem}_".startswith(f"test_{config.option.framework}_") or None
    return None


def pytest_collection_modifyitems(config, items):
    driver, impossible = _driver_class(config), _framework(config).impossible

    def applies(item):
        def marked(name):
            return [argument for mark in item.iter_markers(name) for argument in mark.args]

        return (
            all(getattr(driver, name, None) for name in marked("needs"))
            and not any(capability in impossible for capability in marked("can"))
            and all(capability in impossible for capability in marked("cannot"))
        )

    items[:] = filter(applies, items)


def _framework(config):
    return next(framework for framework in FRAMEWORKS if framework.name == config.option.framework)


def _driver_class(config):
    module = importlib.import_module(f"tests.frameworks.drivers.{config.option.framework}")
    [found] = [
        value
        for _, value in inspect.getmembers(module, inspect.isclass)
        if issubclass(value, Driver) and value is not Driver
    ]
    return found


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
    driver = _driver_class(request.config)(_framework(request.config), model, tmp_path)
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
