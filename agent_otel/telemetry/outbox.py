"""Telemetry waiting to be sent.

The SDK's batch processors do not say what they drop, ignore a flush's deadline and report success
after a failed export. These keep count, and leave the waiting to the caller.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource

from agent_otel.core import greenlets, native
from agent_otel.telemetry.sender import Sender
from agent_otel.telemetry.settings import number_from, read_by_the_sdk
from agent_otel.telemetry.worker import Worker

QUEUE_SIZE = 8192
QUEUE_BYTES = 100_000_000
BATCH_SIZE = 512
BATCH_BYTES = 3 * 1024 * 1024  # receivers refuse 4 MiB; the rest is room for the resource
_SHORTEST_INTERVAL = 0.01

CountDropped = Callable[[str, int], None]

# A child forked in the middle of a collection would inherit the SDK's locks, held for ever.
_collecting = native.YieldingLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_collecting.acquire,
        after_in_parent=_collecting.release,
        after_in_child=_collecting.release,
    )


class Outbox:
    """A bounded queue of spans or log records. `prepare` gives an item's final form and size."""

    def __init__(
        self,
        sender: Sender,
        variables: str,
        prepare: Callable[[Any], tuple[Any, int]],
        count_dropped: CountDropped,
    ) -> None:
        self.sender = sender
        self._prepare = prepare
        self._count_dropped = count_dropped
        capacity = number_from(f"{variables}_MAX_QUEUE_SIZE", default=QUEUE_SIZE, least=1)
        self._capacity = int(capacity)
        self._room = int(
            number_from("AGENT_OTEL_QUEUE_BYTES", default=QUEUE_BYTES, least=1, below=1e12)
        )
        batch_size = number_from(f"{variables}_MAX_EXPORT_BATCH_SIZE", default=BATCH_SIZE)
        self._batch_size = max(1, min(int(batch_size), self._capacity))
        self._interval = _interval(f"{variables}_SCHEDULE_DELAY", default_ms=1000)
        self._empty()

    def _empty(self) -> None:
        self._queue: deque[tuple[Any, int]] = deque()
        self._bytes = 0
        self._lock = native.RLock()
        self._dropped = 0
        self._dropped_at_last_flush = 0
        self._woken = False
        self._overflowed = ""

    def start(self) -> None:
        self.worker = Worker(self.sender.destination.signal, self._send_queued, self._interval)

    def put(self, item: Any, size: int) -> None:
        """`size` is the bytes of memory that it holds. An empty queue takes any size."""
        with self._lock:
            waiting, held = len(self._queue) + 1, self._bytes + size
            fits = waiting <= self._capacity and (held <= self._room or waiting == 1)
            if fits:
                self._bytes += size
                self._queue.append((item, size))
        if not fits:
            self._drop(1)
            is_count = waiting > self._capacity
            self._overflowed = f"{self._capacity} places" if is_count else f"{self._room} bytes"
        is_batch = waiting >= self._batch_size or held >= min(BATCH_BYTES, self._room / 2)
        if is_batch and not self._woken:
            self._woken = True
            self.worker.request()

    def flush(self) -> Future[bool]:
        """True once all is sent, if nothing has been dropped since the last flush."""
        answer = native.future()
        dropped_before = self._dropped_at_last_flush

        def conclude(sent: Future[bool]) -> None:
            self._dropped_at_last_flush = self._dropped
            answer.set_result(sent.result() and self._dropped == dropped_before)

        self.worker.request().add_done_callback(conclude)
        return answer

    def after_fork(self) -> None:
        self._empty()  # the parent sends these
        self.sender.after_fork()
        self.start()

    def close(self) -> None:
        self._capacity = 0
        _stop(self.worker, self.sender)
        if self._queue:
            self._drop(len(self._queue))
            self._queue.clear()

    def _take(self) -> Any:
        with self._lock:
            item, size = self._queue.popleft()
            self._bytes -= size
        return item

    def _drop(self, count: int) -> None:
        self._dropped += count
        self._count_dropped(self.sender.destination.signal, count)

    def _send_queued(self) -> bool:
        self._woken = False
        for batch in self._batches():
            if not self.sender.send(batch):
                self._drop(len(batch))
            elif self._overflowed:
                bound, self._overflowed = self._overflowed, ""
                signal = self.sender.destination.signal
                self.sender.warn(f"the queue for {signal} overflowed its {bound}")
        return True

    def _batches(self) -> Iterator[list[Any]]:
        batch: list[Any] = []
        batch_bytes = 0
        for _ in range(len(self._queue)):
            if not self._queue:
                break  # closed meanwhile
            try:
                item, size = self._prepare(self._take())
            except Exception:
                self._drop(1)
                continue
            if len(batch) >= self._batch_size or (batch and batch_bytes + size > BATCH_BYTES):
                yield batch
                batch, batch_bytes = [], 0
            batch.append(item)
            batch_bytes += size
        if batch:
            yield batch


class MetricsOutbox:
    """Totals are cumulative, so there is no queue: each export makes up for any lost before it."""

    def __init__(self, sender: Sender, resource: Resource, count_dropped: CountDropped) -> None:
        self.sender = sender
        self._count_dropped = count_dropped
        self._interval = _interval("OTEL_METRIC_EXPORT_INTERVAL", default_ms=15_000)
        self._reader = InMemoryMetricReader()
        with read_by_the_sdk("OTEL_METRICS_EXEMPLAR_FILTER"):
            self.provider = MeterProvider([self._reader], resource, shutdown_on_exit=False)

    def start(self) -> None:
        self.worker = Worker("metrics", self._send_totals, self._interval)

    def flush(self) -> Future[bool]:
        return self.worker.request()

    def after_fork(self) -> None:
        # The SDK keeps totals by reader, so a new reader starts the child from zero.
        self.provider.remove_metric_reader(self._reader)
        self._reader = InMemoryMetricReader()
        self.provider.add_metric_reader(self._reader)
        self.sender.after_fork()
        self.start()

    def close(self) -> None:
        _stop(self.worker, self.sender)

    def _send_totals(self) -> bool:
        with _collecting:
            totals = self._reader.get_metrics_data()
        if totals is None or self.sender.send(totals):
            return True
        self._count_dropped("metrics", 1)
        return False


def _stop(worker: Worker, sender: Sender) -> None:
    if greenlets.is_patched():  # Its sockets can be closed only by the thread that opened them.
        worker.stop(last_job=sender.close)
    else:
        worker.stop()
        sender.close()


def _interval(name: str, default_ms: int) -> float:
    return max(number_from(name, default=default_ms) / 1000, _SHORTEST_INTERVAL)
