"""A program from the fork server behaves as it would in a new interpreter."""

import signal
import subprocess
import sys

import pytest

from tests.support.fork_server import preloaded_python
from tests.support.otlp_receiver import clean_env

SHOW = """
import atexit, os, sys, threading
atexit.register(print, "exit handler")
threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
print(__name__, sys.argv, sys.path, os.getcwd(), os.environ["MINE"], input())
print("on stderr", file=sys.stderr)
sys.exit(7)
"""


def run(python, *arguments, cwd=None, **variables):
    command, env = [*python, *arguments], clean_env(**variables)
    done = subprocess.run(command, cwd=cwd, env=env, input=b"typed\n", capture_output=True)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    "form", [["show.py"], ["-m", "show"], ["-c", SHOW]], ids=["script", "m", "c"]
)
def test_a_program_sees_and_does_the_same(form, tmp_path):
    (tmp_path / "show.py").write_text(SHOW)
    new, forked = (
        run(python, *form, "two words", cwd=tmp_path, MINE="yes")
        for python in ([sys.executable], preloaded_python())
    )

    assert new[0] == 7
    assert forked == new


def test_a_failed_assertion_fails_the_program():
    status, _, stderr = run(preloaded_python(), "-c", "assert False, 'wrong'")

    assert (status, stderr.splitlines()[-1]) == (1, b"AssertionError: wrong")


@pytest.mark.parametrize(
    ("variables", "is_forked"),
    [
        ({"OTEL_SERVICE_NAME": "desk"}, True),
        ({"PYTHONWARNINGS": "error"}, False),
        ({"PROMETHEUS_DISABLE_CREATED_SERIES": "true"}, False),
    ],
)
def test_a_variable_that_is_read_on_import_gets_a_new_interpreter(variables, is_forked):
    source = "import sys; print('requests' in sys.modules, 'agent_otel' in sys.modules)"

    assert run(preloaded_python(), "-c", source, **variables)[1] == b"%r False\n" % is_forked


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["sigterm", "sigkill"])
def test_a_signal_ends_the_program(number):
    command = [*preloaded_python(), "-c", "import time; print(flush=True); time.sleep(600)"]
    with subprocess.Popen(command, env=clean_env(), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)

        assert process.stdout.read() == b""  # Returns only once the program has ended too.
    assert process.returncode == -number
