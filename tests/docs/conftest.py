import subprocess

import pytest

from tests.support.fork_server import preloaded_python
from tests.support.model_script import Say
from tests.support.model_server import ModelServer
from tests.support.otlp_receiver import OtlpReceiver


class AgreeableModel(ModelServer):
    """Answers any prompt, since those in the docs name no script."""

    def find(self, request):
        return self.script(Say("Done."))


@pytest.fixture
def receiver():
    with OtlpReceiver() as running:
        yield running


@pytest.fixture
def python(tmp_path, receiver):
    """Runs Python as a reader would, in an empty folder, with our own model and receiver."""

    def run(*arguments, **variables):
        with AgreeableModel() as model:
            offline = {
                "OPENAI_BASE_URL": model.url,
                "OPENAI_API_KEY": "unused",
                "HF_HUB_OFFLINE": "1",
                "LANGSMITH_TRACING": "false",
            }
            done = subprocess.run(
                [*preloaded_python(), *arguments],
                cwd=tmp_path,
                env=receiver.env(**offline, **variables),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
        assert done.returncode == 0, done.stdout + done.stderr
        assert "crashed" not in done.stderr
        return done.stdout

    return run
