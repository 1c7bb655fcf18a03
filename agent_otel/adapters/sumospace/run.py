"""The state of one task of a SumoSpace kernel."""

from __future__ import annotations

from ...kit import ActiveRun, Halt, ModelCall, Reject, outcomes

Messages = list[dict[str, str]]


class SumoRun(ActiveRun):
    carrier = Halt  # SumoSpace makes up an answer on an `Exception`.
    defers_tool_errors = True
    rewrites_step_output = False

    is_streamed = is_at_limit = False
    latest_call: ModelCall | None = None
    feedback: Messages | None = None  # The reasons for vetoes; None outside the react loop.
    plan_rejection: Reject | None = None
    step_rejection: Reject | None = None  # Of the latest step of the plan.

    @property
    def model_error(self) -> BaseException | str | None:
        """The latest model call's error, which the kernel hides."""
        call = self.latest_call
        return call.error if call is not None and call.outcome == outcomes.ERROR else None

    async def end_react_loop(self) -> None:
        """The loop has no hook for its end, so this is called at whatever follows it."""
        if self.feedback is not None:
            self.feedback, self.is_at_limit = None, self.step is not None
            if (error := self.model_error) is not None:
                self.run.fail(error)
            with self.carrying():
                await self.end_step()
