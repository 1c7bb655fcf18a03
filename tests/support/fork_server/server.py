"""Usage: server.py SOCKET. Imports our dependencies, then forks a program for each client.

It ends when its standard input is closed.
"""

import gc
import importlib
import marshal
import os
import re
import runpy
import select
import signal
import socket
import sys
import threading
import types
from contextlib import suppress
from unittest import mock

# Nothing of ours, so that each program runs all of our code. Not grpc, which a fork can break.
PRELOADED = [
    "asyncio",
    "click",
    "genai_prices.data",
    "opentelemetry.proto.collector.logs.v1.logs_service_pb2",
    "opentelemetry.proto.collector.metrics.v1.metrics_service_pb2",
    "opentelemetry.proto.collector.trace.v1.trace_service_pb2",
    "opentelemetry.sdk.metrics.export",
    "opentelemetry.sdk.trace.export",
    "prometheus_client",
    "regex",
    "requests",
    "structlog",
    "wrapt",
]
READ_BY_THE_INTERPRETER = re.compile(r"PYTHON.*|LANG|LC_.*")


def preload():
    """Returns the names of the environment variables that the imports read."""
    names = set()
    look_up = type(os.environ).__getitem__

    def record(environ, name):
        names.add(name)
        return look_up(environ, name)

    with mock.patch.object(type(os.environ), "__getitem__", record):
        for module in PRELOADED:
            importlib.import_module(module)
    gc.freeze()  # Otherwise each program's collections would visit, and so copy, all of this.
    return names


def needs_new_interpreter(env, read_on_import):
    """True if `env` changes a variable whose value has already taken effect here."""
    changed = {name for name, _ in env.items() ^ os.environ.items()}
    return any(
        name in read_on_import or READ_BY_THE_INTERPRETER.fullmatch(name) for name in changed
    )


def accept_and_fork(address):
    """Returns a client's connection, in a new process."""
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        os.write(1, b"ready\n")
        while 0 not in select.select([listener, 0], [], [])[0]:
            client, _ = listener.accept()
            if os.fork() == 0:
                return client
            client.close()
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    os._exit(0)


def fork_program(client, read_on_import):
    """Returns the program's arguments, in its own process. This process reports how that ends."""
    streams = socket.recv_fds(client, 1, 3)[1]
    with client.makefile("rb") as request:
        arguments, env, folder, group = marshal.load(request)
    if needs_new_interpreter(env, read_on_import):
        client.sendall(marshal.dumps(None))
        os._exit(0)
    pid = os.fork()
    if pid == 0:
        client.close()
        os.setpgid(0, group)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(env)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
    for stream in streams:
        os.close(stream)
    if pid == 0:
        return arguments
    supervise(pid, client)
    os._exit(0)


def supervise(pid, client):
    def kill_with_client():
        with suppress(OSError):
            client.recv(1)
        os.kill(pid, signal.SIGKILL)

    with suppress(OSError):
        client.sendall(marshal.dumps(pid))
    threading.Thread(target=kill_with_client, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(OSError):
        client.sendall(marshal.dumps(status))


def run(first, *rest):
    """Does what `python FIRST REST` does."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if first == "-m":
        sys.argv[:] = rest
        sys.path.insert(0, os.getcwd())
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv[:] = first, *rest[1:]
        sys.path.insert(0, "")
        exec(rest[0], vars(main))
    else:
        sys.argv[:] = first, *rest
        main.__file__ = os.path.abspath(first)
        sys.path.insert(0, os.path.dirname(main.__file__))
        with open(first, "rb") as script:
            code = compile(script.read(), main.__file__, "exec")
        exec(code, vars(main))


if __name__ == "__main__":
    read_on_import = preload()
    run(*fork_program(accept_and_fork(sys.argv[1]), read_on_import))
