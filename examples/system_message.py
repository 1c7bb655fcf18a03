"""Tells the model at each step how many are left. The loop's own history is not changed."""

import agent_otel as ao

MAX_STEPS = 2


@ao.hooks.before(ao.Step)
def count_down(step):
    step.messages.append({"role": "system", "content": f"Steps left: {MAX_STEPS - step.index}"})


history = [{"role": "user", "content": "Plan my trip"}]
with ao.Run("planner"):
    for _ in range(MAX_STEPS):
        with ao.Step(history) as step:
            print([message["content"] for message in step.messages])  # What the model gets.
