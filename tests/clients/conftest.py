"""Runs the client contract on every driver in `drivers/`, sync and async. Select with `-k`."""

import gc
import importlib
import inspect
import os
import ssl
from pathlib import Path

import pytest

import agent_otel as ao
from tests.clients.drivers.base import Api, Driver
from tests.support.contract import (  # noqa: F401
    OPT_OUTS,
    crashes,
    exported,
    model,
    operations,
    pipeline,
)
from tests.support.otlp_receiver import clean_env


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(feature): skipped, with the reason, where it lacks")
    config.addinivalue_line("markers", "variants_too: also for drivers that are `is_variant`")
    environment = clean_env(**OPT_OUTS)
    os.environ.clear()
    os.environ.update(environment)  # Before the SDKs are imported, which is when they read it.
    # No test uses TLS, and loading the authorities is most of what making a client costs.
    for name in ("load_verify_locations", "set_default_verify_paths"):
        setattr(ssl.SSLContext, name, lambda *args, **kwargs: None)


def drivers():
    for path in sorted((Path(__file__).parent / "drivers").glob("*.py")):
        module = importlib.import_module(f"tests.clients.drivers.{path.stem}")
        for _, kind in inspect.getmembers(module, inspect.isclass):
            if issubclass(kind, Driver) and kind.name and kind.__module__ == module.__name__:
                yield kind


def pytest_generate_tests(metafunc):
    if "driver" not in metafunc.fixturenames:
        return
    needed = [name for mark in metafunc.definition.iter_markers("needs") for name in mark.args]
    cases = []
    is_for_all = metafunc.definition.get_closest_marker("variants_too")
    for kind in (kind for kind in drivers() if is_for_all or not kind.is_variant):
        for way in ("sync", "async"):
            reasons = [kind.lacks[name] for name in (*needed, way) if name in kind.lacks]
            marks = [pytest.mark.skip(reason=f"{kind.name}: {reason}") for reason in reasons]
            cases.append(pytest.param((kind, way == "async"), id=f"{kind.name}-{way}", marks=marks))
    metafunc.parametrize("driver", cases, indirect=True)


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """The SDKs' modules hold many objects, which every `gc.collect()` would go through."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
async def _every_operation_ends(exported, operations, model):  # noqa: F811
    yield
    model.release_all()
    ao.uninstrument()
    await operations.all_ended()


@pytest.fixture
def driver(request, model):  # noqa: F811
    kind, is_async = request.param
    return kind(model, is_async)


@pytest.fixture
async def api(driver):
    api = Api(driver)
    yield api
    await api.disconnect()


@pytest.fixture(params=["ask", "ask_streamed"])
def ask(request, api):
    """Asks for a whole answer, or for a stream that it reads to the end."""
    return getattr(api, request.param)
