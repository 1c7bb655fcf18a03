"""A tool that the `guard` fixture forbids, and sub-agents that try it. Each says if it ran."""

import agent_otel as ao


@ao.tool
def delete():
    return "deleted"


def try_delete(*_):
    try:
        return delete()
    except ao.Reject:
        return "refused"


@ao.agent
def helper(task=None):
    return try_delete()


@ao.agent
async def async_helper(task=None):
    return try_delete()


@ao.agent
def streaming_helper(task=None):
    yield try_delete()


@ao.agent
async def async_streaming_helper(task=None):
    yield try_delete()


def traces(seen):
    return len({span.context.trace_id for span in seen.spans})
