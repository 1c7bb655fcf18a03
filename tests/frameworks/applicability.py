"""Decides whether a contract case applies to a driver's framework, and gives the reason if not."""

import pytest

from tests.frameworks.drivers.base import OPTIONAL_METHODS

MARKERS = (
    "needs(name, reason=): applies only if the driver has this method or flag",
    "can(capability): applies unless the adapter declares this impossible",
    "cannot(capability): applies only if the adapter declares this impossible",
    "short: part of the short contract, which also runs on old releases",
)

# Why a case that needs one of these flags does not apply to a driver without it.
_REASONS = {
    "has_openai_sdk": "its test environment has no OpenAI SDK",
    "is_async": "it has only blocking calls, which cannot be cancelled",
    "is_published": "it is not on PyPI, so it has no version floor",
    "is_served_by_fastapi": "its test environment has no FastAPI",
    "knows_tool_functions": "its tool calls do not carry the user's function",
    "renames": "its driver lists no private names to rename",
    "reports_model_name": "it does not name the model that it requests",
    "reveals_tool_exceptions": "it shows a tool's exception only as text",
    "run_with_metadata": "its driver has no way to give a run metadata",
    "temporal_app": "it has no Temporal integration that we support",
    "uses_openai_client": "its driver does not reach the model through the OpenAI client",
}


def reason_to_skip(item, driver):
    return next((f"{driver.framework.title}: {why}" for why in _reasons(item, driver)), None)


def require_methods(item, driver):
    """Fail a case whose method the driver neither defines nor explains the lack of."""
    for mark in item.iter_markers("needs"):
        for name in mark.args:
            if not getattr(driver, name, None):
                message = f"{driver.__name__} must define `{name}`, or give a reason in `lacks`"
                pytest.fail(message, pytrace=False)


def _reasons(item, driver):
    for mark in item.iter_markers("needs"):
        for name in mark.args:
            reason = mark.kwargs.get("reason") or _REASONS.get(name)
            if name in driver.lacks:
                yield driver.lacks[name]
            elif not reason and name not in OPTIONAL_METHODS:
                raise pytest.UsageError(f"{item.nodeid}: give needs({name!r}) a reason=")
            elif reason and not getattr(driver, name, None):
                yield reason

    impossible = driver.impossible()
    for mark in item.iter_markers("can"):
        yield from (impossible[each] for each in mark.args if each in impossible)
    for mark in item.iter_markers("cannot"):
        for each in mark.args:
            if each not in impossible:
                yield f"the case is for adapters that lack {each.name}, and this one has it"
