"""`Patches.patch_subclasses` reaches every override of a method, and leaves nothing behind."""

from agent_otel.kit import Patches


def test_subclasses_are_patched_whenever_they_are_defined_and_then_restored():
    class Base:
        def __init_subclass__(cls, label=None):
            cls.label = label

        def run(self):
            return "base"

    class Mixin:
        def run(self):
            return "mixin"

    class Earlier(Mixin, Base):
        pass

    def results(*kinds):
        return [kind().run() for kind in kinds]

    before, patches = dict(vars(Base)), Patches()
    patches.is_active = True
    patches.patch_subclasses(Base, "run", lambda run: lambda self: f"<{run(self)}>")

    class Later(Earlier, label="kept"):
        def run(self):
            return "later"

    assert results(Base, Earlier, Later) == ["<base>", "<mixin>", "<later>"]
    assert Later.label == "kept"

    patches.undo()
    assert results(Base, Earlier, Later) == ["base", "mixin", "later"]
    assert dict(vars(Base)) == before
