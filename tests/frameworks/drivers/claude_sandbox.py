"""Runs a command with loopback as its only network, an empty environment and a scratch home.

    python -m tests.frameworks.drivers.claude_sandbox COMMAND...

The SDK hands its whole environment to Claude Code, which also reads keys and settings from the
home folder, and reports to its makers. A developer's own must never reach it.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile

_MARK = "CLAUDE_SANDBOX_HOME"
_GET_FLAGS, _SET_FLAGS, _UP = 0x8913, 0x8914, 1  # From <linux/sockios.h> and <net/if.h>.
_INTERFACE = struct.Struct("16sH22x")


def is_inside():
    networks = [name for _, name in socket.if_nameindex() if _is_up(name)]
    return networks == ["lo"] and os.environ.get(_MARK) == os.path.expanduser("~")


def _is_up(name):
    with socket.socket() as handle:
        reply = fcntl.ioctl(handle, _GET_FLAGS, _INTERFACE.pack(name.encode(), 0))
    return _INTERFACE.unpack(reply)[1] & _UP


def _enter(command):
    # Only root may make a network namespace, and anybody is root in a user namespace.
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    with tempfile.TemporaryDirectory(prefix="claude-home-") as home:
        environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HOME": home,
            "TMPDIR": home,
            _MARK: home,
            "ANTHROPIC_API_KEY": "unused",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        again = [sys.executable, "-m", __spec__.name, *command]
        return subprocess.call([*unshare, *again], env=environment)


def _run(command):
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, _INTERFACE.pack(b"lo", _UP))
    os.execvp(command[0], command)


if __name__ == "__main__":
    sys.exit((_run if _MARK in os.environ else _enter)(sys.argv[1:]))
