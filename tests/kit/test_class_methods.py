from agent_otel.kit import Patches


class Runner:
    @classmethod
    def turn(cls, *args):
        return cls, args


class Subclass(Runner):
    pass


def test_a_patched_class_method_gets_its_own_class_and_no_instance():
    patches, own = Patches(), vars(Runner)["turn"]
    patches.patch(Runner, "turn", lambda original: lambda *args: ("seen", *original(*args)))

    assert Runner.turn(1) == Runner().turn(1) == ("seen", Runner, (1,))
    assert Subclass.turn(1) == Subclass().turn(1) == ("seen", Subclass, (1,))
    patches.undo()
    assert vars(Runner)["turn"] is own
