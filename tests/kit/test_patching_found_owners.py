"""Patches on classes and objects that are found during a run, and patches that fail."""

import functools
import gc
import weakref

import pytest

import agent_otel as ao
from agent_otel import adapters, kit


def doubling(method):
    return lambda *args: 2 * method(*args)


def new_class():
    class Model:
        def ask(self):
            return super().__hash__() and 1

    return Model


@pytest.fixture
def patches():
    patches = kit.Patches()
    patches.is_active = True
    return patches


@pytest.mark.parametrize("make", [new_class, lambda: new_class()()], ids=["class", "object"])
def test_what_a_server_makes_for_each_request_is_not_kept_alive(patches, make):
    patches.patch_once(owner := make(), "ask", doubling)
    held = weakref.ref(owner)
    del owner
    gc.collect()
    assert held() is None


def test_an_owner_is_patched_once_and_restored(patches):
    kind = new_class()
    model, original = kind(), vars(kind)["ask"]
    for _ in range(2):
        patches.patch_class_of(model, "ask", doubling)
        patches.patch_once(model, "ask", doubling)
    assert model.ask() == 4
    patches.undo()
    assert (vars(kind)["ask"], vars(model)) == (original, {})


@pytest.mark.parametrize("uses_wraps", [True, False])
@pytest.mark.parametrize("how", ["patch", "patch_once"])
def test_a_wrapper_left_inside_another_librarys_is_not_added_again(patches, how, uses_wraps):
    kind = new_class()
    original = vars(kind)["ask"]
    getattr(patches, how)(kind, "ask", doubling)
    ours = kind.ask
    kind.ask = lambda self: ours(self)
    if uses_wraps:
        functools.update_wrapper(kind.ask, ours)
    for _ in range(2):
        patches.undo()
        patches.is_active = True
        getattr(patches, how)(kind, "ask", doubling)
        assert kind().ask() == 2

    kind.ask = ours
    patches.undo()
    assert vars(kind)["ask"] is original


class Failing(kit.Adapter):
    def accepts(self, target):
        return True

    def features(self):
        route = kit.Route([kit.Seam("colorsys:rgb_to_hsv", doubling)], install=lambda _: 1 / 0)
        return [kit.Feature("runs", [route], sees=(ao.Run,))]


def test_a_route_that_cannot_be_installed_leaves_the_framework_unattached(monkeypatch, caplog):
    import colorsys

    monkeypatch.setattr(kit.Adapter, "loaded", {})
    framework = kit.Framework(name="c", title="C", adapter="", targets="", packages=("colorsys",))
    adapter, original = Failing(framework, kit.ActiveRun), colorsys.rgb_to_hsv
    try:
        adapters.attach_everywhere([framework])
        assert "not attached" in caplog.text
        assert (colorsys.rgb_to_hsv, adapter.everywhere.active) == (original, False)
        with pytest.raises(ao.ConfigError, match="ZeroDivisionError"):
            adapters.attach_everywhere([framework], hooks=ao.policies.budget(steps=1))
    finally:
        adapters.unattached.forget(framework)
