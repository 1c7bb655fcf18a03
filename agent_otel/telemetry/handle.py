"""The public object that `setup()` returns."""

from __future__ import annotations

from agent_otel.telemetry.runtime import Runtime


class Telemetry:
    """Spans, metrics and logs, from `setup()` until `shutdown()` or the end of the process."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def flush(self, timeout: float | None = 5.0) -> bool:
        """Wait up to `timeout` seconds for pending async hooks, and for all telemetry so far.

        True only if it all arrived, and nothing was dropped since the last flush.
        """
        return self._runtime.flush(timeout)

    def shutdown(self, timeout: float | None = None) -> bool:
        """End open operations as `abandoned`, flush and stop. Exit does this by itself.

        `timeout` defaults to the time allowed at exit. The app's own providers stay as they are.
        """
        return self._runtime.shutdown(timeout)
