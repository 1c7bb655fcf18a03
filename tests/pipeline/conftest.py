import sys

import pytest

from tests.pipeline.programs import Programs
from tests.support.fork_server import preloaded_python
from tests.support.otlp_receiver import OtlpReceiver


@pytest.fixture
def receiver():
    with OtlpReceiver() as running:
        yield running


@pytest.fixture(params=["http/protobuf", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def programs(request, tmp_path, receiver):
    marker = request.node.get_closest_marker
    is_preloaded = marker("preloaded") and not marker("new_interpreter")
    python = preloaded_python() if is_preloaded else [sys.executable]
    with Programs(tmp_path, receiver, python) as started:
        yield started
