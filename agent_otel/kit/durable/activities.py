"""Marks the Temporal activities that a workflow's model call starts. Importing this installs it.

The workflow reports the call, so the request that a provider's SDK makes in the activity must not
count again. The activity may run in another process, so the mark is a header. Temporal does not
compare headers in a replay.
"""

from __future__ import annotations

from typing import Any, Final

from temporalio.converter import PayloadConverter

from .. import private
from ..recorders import sending_call, serving_remote_call

_HEADER: Final = "agent-otel-model-call"
_MARK: Final = PayloadConverter.default.to_payload(True)
_LOST: Final = "under instrument(), a workflow's model calls count twice"


def _marking(start: Any) -> Any:
    def start_marked(outbound: Any, input: Any) -> Any:
        if sending_call() is not None:
            input.headers = {**input.headers, _HEADER: _MARK}
        return start(outbound, input)

    return start_marked


def _reading_mark(execute: Any) -> Any:
    async def execute_activity(inbound: Any, input: Any) -> Any:
        if _HEADER not in input.headers:
            return await execute(inbound, input)
        with serving_remote_call():
            return await execute(inbound, input)

    return execute_activity


for _name in ("start_activity", "start_local_activity"):
    private.wrap(
        f"temporalio.worker._workflow_instance:_WorkflowOutboundImpl.{_name}", _marking, _LOST
    )
private.wrap(
    "temporalio.worker._activity:_ActivityInboundImpl.execute_activity", _reading_mark, _LOST
)
