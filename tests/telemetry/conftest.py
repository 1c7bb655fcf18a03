import pytest

from tests.support import conventions


@pytest.fixture
def seen(capture):
    """`capture`, with all that a test emits held to the conventions at its end."""
    yield capture
    conventions.check(capture.spans, capture.metrics_data)
