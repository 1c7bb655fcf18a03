import pytest

from agent_otel.testing import capture


@pytest.fixture(autouse=True)
def seen():
    with capture(prices={"priced": {"input": 1, "output": 1}}) as recorded:
        yield recorded
