"""The `capture` fixture. Pytest loads this wherever we are installed, so keep it light."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from agent_otel.testing import Capture


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "agent_otel(**options): arguments for agent-otel's `capture` fixture"
    )


@pytest.fixture
def capture(request: pytest.FixtureRequest) -> Iterator[Capture]:
    """What the agent did during this test: see `agent_otel.testing.capture`."""
    from agent_otel import testing

    marker = request.node.get_closest_marker("agent_otel")
    with testing.capture(**(marker.kwargs if marker else {})) as seen:
        yield seen
