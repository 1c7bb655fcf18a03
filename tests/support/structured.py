"""Reads a structured span attribute in the form that the installed OpenTelemetry SDK allows."""

import json
from importlib.metadata import version

from packaging.version import Version

# Decided by the version, so that the tests check the product's feature test and do not repeat it.
SDK_NEEDS_JSON = Version(version("opentelemetry-sdk")) < Version("1.45")


def structured(value):
    """The value as lists and dicts. It must be JSON text on an old SDK, and never on a new one."""
    assert isinstance(value, str) == SDK_NEEDS_JSON, f"wrong form for this SDK: {value!r:.200}"
    return json.loads(value) if SDK_NEEDS_JSON else plain(value)


def plain(value):
    """The SDK stores lists as tuples."""
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return {key: plain(item) for key, item in value.items()} if hasattr(value, "items") else value
