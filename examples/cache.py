"""Answers a repeated tool call from memory, for as long as the run lasts."""

import json

import agent_otel as ao


@ao.hooks.around(ao.ToolCall, "look_up")
def cache(call, proceed):
    answers = call.run.state.setdefault("cache", {})
    key = json.dumps(call.args, sort_keys=True)
    call.attributes["cache.hit"] = key in answers
    if key not in answers:
        answers[key] = proceed()
    return answers[key]


@ao.tool
def look_up(word):
    print("looking up", word)
    return word.upper()


with ao.Run("librarian"):
    print([look_up(word) for word in ("ant", "bee", "ant")])
