"""The fixtures that the contracts of frameworks and of clients share."""

import collections
import logging
import os

import pytest

import agent_otel as ao
from agent_otel.core import diagnostics
from tests.frameworks.exported import Exported
from tests.frameworks.waiting import until
from tests.support.model_server import ModelServer
from tests.support.otlp_receiver import OtlpReceiver

OPT_OUTS = {
    "ANONYMIZED_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "LITELLM_MODE": "PRODUCTION",  # Otherwise it loads any .env file above it.
    "LITELLM_OFFLINE_MODE": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


@pytest.fixture(scope="session")
def pipeline():
    """The product's own default pipeline, exporting to a real receiver."""
    with OtlpReceiver() as receiver:
        os.environ.update(receiver.variables)
        telemetry = ao.setup(service_name="contract")
        yield Exported(telemetry, receiver)
        telemetry.shutdown(30)


@pytest.fixture(scope="session")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def exported(pipeline, crashes, caplog):
    """Also checks, after every test: the conventions, and that no context was left in a mess."""
    yield pipeline
    pipeline.forget()
    complaints = [
        record.getMessage()
        for record in caplog.get_records("call")
        if record.name.startswith("opentelemetry") and record.levelno >= logging.WARNING
    ]
    assert complaints == []


@pytest.fixture
def crashes():
    """`(name, exception)` for each crash that was contained. A test that expects one removes it."""
    seen = []

    def note(name, error, subject):
        seen.append((name, error))

    diagnostics.forget_warnings()
    diagnostics.crash_listeners.append(note)
    yield seen
    diagnostics.crash_listeners.remove(note)
    if seen:
        raise AssertionError(f"{seen[0][0]} crashed") from seen[0][1]


class Operations:
    """The ids of operations that started and ended."""

    def __init__(self):
        self.started, self.ended = {}, collections.Counter()

    @ao.hook_method("on_start")
    def start(self, op):
        self.started[op.id] = repr(op)

    @ao.hook_method("on_end")
    def end(self, op):
        self.ended[op.id] += 1

    async def all_ended(self):
        try:
            await until(lambda: self.started.keys() <= self.ended.keys(), timeout=30)
        except AssertionError:
            never = [name for id, name in self.started.items() if id not in self.ended]
            raise AssertionError(f"never ended: {never}") from None
        assert set(self.ended.values()) <= {1}


@pytest.fixture
def operations(pipeline):
    watcher = Operations()
    ao.hooks.add(watcher)
    yield watcher
    ao.hooks.clear()
