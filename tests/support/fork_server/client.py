"""Usage: client.py SOCKET ARGUMENTS. Has the server run a program, and ends as that program does.

It passes on its streams, folder, environment, process group, SIGINT and SIGTERM.
"""

import marshal
import os
import signal
import socket
import sys

address, *arguments = sys.argv[1:]
with socket.socket(socket.AF_UNIX) as server, server.makefile("rb") as replies:
    server.connect(address)
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(marshal.dumps((arguments, dict(os.environ), os.getcwd(), os.getpgrp())))
    pid = marshal.load(replies)
    if pid is None:
        os.execv(sys.executable, [sys.executable, *arguments])
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: os.kill(pid, number))
    status = marshal.load(replies)

if status < 0:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(-status)
os._exit(status)
