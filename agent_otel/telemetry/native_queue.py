"""The standard library's C queue, which blocks an OS thread and is safe in a signal handler.

It comes from the private module because gevent replaces `queue.SimpleQueue` with its own.
"""

from _queue import Empty, SimpleQueue

__all__ = ["Empty", "SimpleQueue"]
