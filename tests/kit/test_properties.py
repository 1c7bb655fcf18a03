"""A patched property stays a property."""

from agent_otel.kit import Patches


class Agent:
    _name = "worker"

    @property
    def name(self):
        return self._name

    @name.setter
    def name(self, value):
        self._name = value


def test_its_getter_is_wrapped_and_its_setter_kept():
    patches, agent, original = Patches(), Agent(), Agent.name
    patches.patch(Agent, "name", lambda get: lambda agent: get(agent).upper())
    agent.name = "helper"
    assert agent.name == "HELPER"

    patches.undo()
    assert Agent.name is original
