"""Export queues for spans and log records.

These replace the SDK's batch processors, which do not report what they drop, ignore a flush's
deadline, and report success after a failed export.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from agent_otel.core.internal import greenlets, native
from agent_otel.telemetry.export.otlp import MAX_REQUEST_BYTES, Reply
from agent_otel.telemetry.export.sender import Sender
from agent_otel.telemetry.export.worker import Worker
from agent_otel.telemetry.settings import number_from

QUEUE_SIZE = 100_000_000  # So large that only the limit in bytes applies.
QUEUE_BYTES = 100_000_000
BATCH_SIZE = 512
# A request is dropped after it has timed out this often while other requests were answered.
_MAX_TIMEOUTS = 10
_SHORTEST_INTERVAL = 0.01

CountDropped = Callable[[str, int], None]


@dataclass
class _Request:
    body: bytes
    items: int
    timeouts: int = 0
    answers_at_last_try: int | None = None


class ExportQueue:
    """A bounded queue of spans or log records.

    `prepare` encodes an item, and gives its size too. `encode` makes a request of such items.
    """

    def __init__(
        self,
        sender: Sender,
        variables: str,
        prepare: Callable[[Any], tuple[Any, int]],
        encode: Callable[[list[Any]], bytes],
        count_dropped: CountDropped,
    ) -> None:
        self.sender = sender
        self._prepare, self._encode = prepare, encode
        self._count_dropped = count_dropped
        capacity = number_from(f"{variables}_MAX_QUEUE_SIZE", default=QUEUE_SIZE, least=1)
        self._capacity = int(capacity)
        self._max_bytes = int(
            number_from("AGENT_OTEL_QUEUE_BYTES", default=QUEUE_BYTES, least=1, below=1e12)
        )
        batch_size = number_from(f"{variables}_MAX_EXPORT_BATCH_SIZE", default=BATCH_SIZE)
        self._batch_size = max(1, min(int(batch_size), self._capacity))
        self._batch_bytes = min(MAX_REQUEST_BYTES, self._max_bytes // 2)
        self._interval = interval(f"{variables}_SCHEDULE_DELAY", default_ms=1000)
        self._empty()

    def _empty(self) -> None:
        self._queue: deque[tuple[Any, int]] = deque()
        self._requests: deque[_Request] = deque()  # Encoded, and with no final reply yet.
        self._items = self._bytes = 0  # Totals of `_queue` and `_requests`.
        self._next: tuple[Any, int] | None = None  # Prepared, but did not fit in the last request.
        self._answers = 0
        self._lock = native.RLock()
        self._dropped = 0
        self._dropped_at_last_flush = 0
        self._woken = False
        self._overflowed = ""

    def start(self) -> None:
        self.worker = Worker(self.sender.destination.signal, self._send_queued, self._interval)

    def put(self, item: Any, size: int) -> None:
        """Queues an item that takes `size` bytes of memory. An empty queue takes any size."""
        with self._lock:
            waiting, held = self._items + 1, self._bytes + size
            fits = waiting <= self._capacity and (held <= self._max_bytes or waiting == 1)
            if fits:
                self._items, self._bytes = self._items + 1, self._bytes + size
                self._queue.append((item, size))
        if not fits:
            self._drop(1)
            is_count = waiting > self._capacity
            self._overflowed = (
                f"{self._capacity} places" if is_count else f"{self._max_bytes} bytes"
            )
        if (waiting >= self._batch_size or held >= self._batch_bytes) and not self._woken:
            self._woken = True
            self.worker.request()

    def flush(self) -> Future[bool]:
        """Resolves to True if all is accepted and nothing was dropped since the last flush."""
        answer = native.future()
        dropped_before = self._dropped_at_last_flush

        def conclude(sent: Future[bool]) -> None:
            self._dropped_at_last_flush = self._dropped
            answer.set_result(sent.result() and self._dropped == dropped_before)

        self.worker.request().add_done_callback(conclude)
        self.sender.retry_now()
        return answer

    def after_fork(self) -> None:
        self._empty()  # The parent sends what was queued.
        self.sender.after_fork()
        self.start()

    def close(self) -> None:
        self._capacity = 0
        stop(self.worker, self.sender)
        with self._lock:
            lost = len(self._queue) + sum(request.items for request in self._requests)
            self._queue.clear()
            self._requests.clear()
        if lost:
            self._drop(lost)

    def _hold(self, items: int, size: int) -> None:
        with self._lock:
            self._items += items
            self._bytes += size

    def _drop(self, count: int) -> None:
        self._dropped += count
        self._count_dropped(self.sender.destination.signal, count)

    def _send_queued(self) -> bool:
        """Returns once all that was queued is accepted or refused, however long that takes."""
        self._woken = False
        due = len(self._queue)
        while self._capacity:
            with self._lock:
                request = self._requests[0] if self._requests else None
            if request is None:
                if not self._next and (due <= 0 or not self._queue):
                    return True
                due -= self._encode_request()
                continue
            reply = self.sender.send(request.body)
            self._warn_of_overflow()
            if not reply.is_retryable:
                self._answers += 1
                self._finish_request(request, _lost(reply, request.items))
            elif not reply.retry_after:
                timed_out = reply.kind == "unanswered" or reply.status == 504
                due -= self._move_to_back(request, timed_out)
            if reply.is_retryable and not self.sender.wait_to_retry():
                break
        return False

    def _move_to_back(self, request: _Request, timed_out: bool) -> int:
        """Lets other requests go first, in case this one is too large for a slow link or a proxy.

        Only timeouts count towards dropping it, since an overloaded receiver refuses at random.
        Returns the number of items taken from the queue.
        """
        request.timeouts += timed_out and request.answers_at_last_try not in (
            None,
            self._answers,
        )
        request.answers_at_last_try = self._answers
        if request.timeouts >= _MAX_TIMEOUTS:
            self.sender.warn_undelivered()
            self._finish_request(request, lost=request.items)
            return 0
        taken = self._encode_request()
        self._requests.rotate(-1)
        return taken

    def _finish_request(self, request: _Request, lost: int) -> None:
        with self._lock:
            if not self._requests:
                return  # The queue was closed during the request.
            self._requests.popleft()
            self._hold(-request.items, -len(request.body))
        if lost:
            self._drop(lost)

    def _warn_of_overflow(self) -> None:
        if bound := self._overflowed:
            self._overflowed = ""
            signal = self.sender.destination.signal
            self.sender.warnings.dropping(f"the queue for {signal} overflowed its {bound}")

    def _encode_request(self) -> int:
        """Makes a request of the oldest items, and returns how many it took from the queue."""
        batch: list[Any] = []
        taken = batch_bytes = 0
        while len(batch) < self._batch_size:
            if not self._next:
                if not (oldest := self._take()):
                    break
                taken += 1
                try:
                    self._next = self._prepare(oldest[0])
                except Exception:
                    self._drop_unencodable()
                    continue
            item, size = self._next
            if batch and batch_bytes + size > MAX_REQUEST_BYTES:
                break
            self._next = None
            batch.append(item)
            batch_bytes += size
        if batch:
            self._add_request(batch)
        return taken

    def _take(self) -> tuple[Any, int] | None:
        with self._lock:
            if not self._queue:
                return None
            item, size = self._queue.popleft()
            self._hold(-1, -size)
        return item, size

    def _add_request(self, batch: list[Any]) -> None:
        try:
            body = self._encode(batch)
        except Exception:
            if len(batch) == 1:
                self._drop_unencodable()
            else:  # Split the batch, so that only the bad item is dropped.
                self._add_request(batch[: len(batch) // 2])
                self._add_request(batch[len(batch) // 2 :])
        else:
            self._hold(len(batch), len(body))
            self._requests.append(_Request(body, len(batch)))

    def _drop_unencodable(self) -> None:
        self._drop(1)
        self.sender.warnings.dropping(f"some {self.sender.destination.signal} cannot be encoded")


def _lost(reply: Reply, items: int) -> int:
    if reply.kind == "accepted":
        return 0
    return min(reply.rejected, items) if reply.kind == "partial" else items


def stop(worker: Worker, sender: Sender) -> None:
    sender.give_up()
    if greenlets.is_patched():
        # gevent's sockets can be closed only by the thread that opened them.
        worker.stop(last_job=sender.connection.close)
    else:
        worker.stop()
        sender.connection.close()


def interval(name: str, default_ms: int) -> float:
    return max(number_from(name, default=default_ms) / 1000, _SHORTEST_INTERVAL)
