"""Imports the driver that `--driver` names, which may live outside this repository."""

import importlib.util
import inspect
import sys
from pathlib import Path

import pytest

from tests.frameworks.drivers.base import Driver


def load_driver(source):
    """The one subclass of `Driver` defined in `source`: a module's name, or a file's path."""
    module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    found = [
        value
        for _, value in inspect.getmembers(module, inspect.isclass)
        if issubclass(value, Driver) and value.__module__ == module.__name__
    ]
    if len(found) != 1:
        raise pytest.UsageError(f"{source} must define one subclass of Driver, not {len(found)}")
    if found[0].framework is None:
        raise pytest.UsageError(f"{found[0].__name__} must set `framework`")
    return found[0]


def _import_module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise pytest.UsageError(f"cannot import the driver {name}: {error}") from error


def _import_file(path):
    if not path.is_file():
        raise pytest.UsageError(f"there is no driver at {path}")
    # Last on the path: the driver can import its neighbours, and they shadow no package.
    sys.path.append(str(path.resolve().parent))
    # Under a name of its own, because a driver's file is often named after its framework.
    spec = importlib.util.spec_from_file_location("outside_driver", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
