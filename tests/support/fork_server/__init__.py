"""Starts a test's program without paying to import our dependencies, which is most of its CPU time.

    subprocess.run([*preloaded_python(), "app.py"], env=receiver.env())

The program is forked from a server that has imported them. It has its own process, environment and
streams, imports agent_otel itself, and exits through the interpreter's normal shutdown. Tests of
import order, monkey-patching, signals, forks and exit must use `sys.executable`, because there it
matters when a module is first imported.
"""

import atexit
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.otlp_receiver import clean_env

_HERE = Path(__file__).parent


@functools.cache
def preloaded_python():
    """A command that takes a script, `-m MODULE` or `-c CODE`, and then their arguments."""
    folder = tempfile.TemporaryDirectory()  # pytest's own paths are too long for a Unix socket.
    atexit.register(folder.cleanup)
    address = f"{folder.name}/socket"
    env = clean_env()
    env.pop("PYTEST_CURRENT_TEST", None)  # Or every later test would count as changing it.
    server = subprocess.Popen(
        [sys.executable, "-P", _HERE / "server.py", address],
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    atexit.register(server.communicate)
    line = server.stdout.readline()
    assert line == "ready\n", line + server.communicate()[0]
    return sys.executable, "-I", "-S", str(_HERE / "client.py"), address
