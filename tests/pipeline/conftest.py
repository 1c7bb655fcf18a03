import pytest

from tests.pipeline.programs import Programs
from tests.support.otlp_receiver import OtlpReceiver


@pytest.fixture
def receiver():
    with OtlpReceiver() as running:
        yield running


@pytest.fixture(params=["http/protobuf", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def programs(tmp_path, receiver):
    with Programs(tmp_path, receiver) as started:
        yield started
