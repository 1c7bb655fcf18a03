"""Runs the contract on the framework of `--framework` or `--driver`: see `drivers/base.py`."""

import asyncio
import os
from pathlib import Path

import pytest

import agent_otel as ao
from agent_otel.kit import seams
from agent_otel.kit.adapter import adapter_for
from tests.frameworks import applicability
from tests.frameworks.loading import load_driver
from tests.frameworks.tools import Toolbox
from tests.support.contract import (  # noqa: F401
    OPT_OUTS,
    crashes,
    exported,
    model,
    operations,
    pipeline,
)
from tests.support.otlp_receiver import clean_env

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


@pytest.fixture
def tools():
    return Toolbox()


@pytest.fixture
async def driver(request, model, tmp_path, exported, operations):  # noqa: F811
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
