"""Keeps tool names that a model invents from filling the tool label's cap."""

import re
from collections import OrderedDict
from typing import Final

from agent_otel.core.internal import ToolCall, outcomes
from agent_otel.telemetry import catalog
from agent_otel.telemetry.privacy import sanitise
from agent_otel.telemetry.signals.record import Names
from agent_otel.telemetry.signals.store import Store

_MAX_FAILED_ONCE: Final = 1_000
_NO_SUCH_TOOL: Final = re.compile(
    r"\b(unknown|no such|unrecogni[sz]ed) (tool|function)\b|\bno (tool|function) (named|called)\b"
    r"|\btool (\S+ )?(is |was )?(not found|does not exist|not registered)",
    re.I,
)


class ToolLabels:
    """Picks a call's tool label. A name is confirmed by a success, or by a function behind it.

    A custom loop, or a guard that rejects before the lookup, may not report that a name is
    invented. So names that have only failed get at most half of the label's values at once. Past
    that, a name gets a value at its second failure.
    """

    def __init__(self, store: Store, label_cap: int) -> None:
        self._store = store
        self._max_unconfirmed = (label_cap + 1) // 2
        self._unconfirmed: set[str] = set()
        self._failed_once: OrderedDict[str, bool] = OrderedDict()

    def label(self, call: ToolCall, names: Names, error_type: str) -> str:
        name = names.name
        if call.outcome == outcomes.OK:
            self._unconfirmed.discard(name)
            return name
        if self._store.has_admitted(catalog.TOOL, name):
            return name
        if error_type == "UnknownTool":
            return catalog.OTHER
        if call.function is not None or call.instance is not None:
            return name
        if _was_not_found(call):
            return catalog.OTHER
        if len(self._unconfirmed) < self._max_unconfirmed:
            self._unconfirmed.add(name)
            return name
        if self._failed_once.pop(name, False):
            return name
        self._failed_once[name] = True
        if len(self._failed_once) > _MAX_FAILED_ONCE:
            self._failed_once.popitem(last=False)
        self._store.count_limit_hit(names.agent, "label_values", catalog.TOOL_FAILURES)
        return catalog.OTHER


def _was_not_found(call: ToolCall) -> bool:
    error = call.error
    if isinstance(error, KeyError | AttributeError):
        missing = error.name if isinstance(error, AttributeError) else next(iter(error.args), None)
        if type(missing) is str and missing == sanitise.head(call.name):
            return True
    return bool(_NO_SUCH_TOOL.search(sanitise.head(error)))
