"""Calls `on_start`, `on_end` and `on_event` hooks. One that crashes stops no other."""

from __future__ import annotations

from inspect import isawaitable

from .. import context, diagnostics
from ..hooks.hook import Hook
from ..node import Subject
from . import background


async def notify(watchers: tuple[Hook, ...], subject: Subject, wait: bool) -> None:
    interruption: BaseException | None = None
    for hook in watchers:
        frame = context.enter_hooks((hook, *subject._caused_by))
        try:
            if hook.test is not None and not hook.test(subject):
                continue
            result = (hook.awaiting if wait else hook.fn)(subject)
            if result is None or not isawaitable(result):
                continue
            if wait:
                await result
            else:
                background.submit(result, hook.name, subject, hook.rule.on_error == "ignore")
        except Exception as error:
            if hook.rule.on_error != "ignore":
                diagnostics.report_crash(hook.name, error, subject)
        except BaseException as error:
            if not _is_hooks_own_cancellation(error):
                # Cancelled or interrupted: the remaining hooks still run, but are not awaited.
                interruption, wait = error, False
            elif hook.rule.on_error != "ignore":
                diagnostics.report_crash(hook.name, error, subject)
        finally:
            context.leave(frame)
    if interruption is not None:
        raise interruption


def _is_hooks_own_cancellation(error: BaseException) -> bool:
    """Whether something that the hook waited for was cancelled, and the agent's task was not."""
    import asyncio

    from ..runtime import loops

    if not isinstance(error, asyncio.CancelledError) or loops.running() is None:
        return False
    task = asyncio.current_task()
    return task is not None and not task.cancelling()
