"""Remembers what an agent's methods found out, without the agent knowing of any memory."""

import agent_otel as ao


class Researcher:
    @ao.hookable
    def conclude(self, topic):
        return f"{topic} needs more study"


class Memory:
    def __init__(self):
        self.notes = {}

    @ao.hook_method("on_end", ao.Action, "*.conclude", cls=Researcher, outcome="ok")
    def capture(self, action):
        self.notes[action.args["topic"]] = action.text


memory = Memory()
with ao.Run("researcher", hooks=memory):
    Researcher().conclude("tides")
print(memory.notes)
