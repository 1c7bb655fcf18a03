"""A run's guards and trace follow its work into greenlets."""

import pytest

from tests.pipeline.programs import PRELUDE, finish
from tests.pipeline.test_gevent import ORDERS

GUARDED = """
ran, refused = [], []
guard = ao.Hooks()
guard.before(ao.ToolCall, "delete")(lambda call: False)

def delete(number=0):
    try:
        ao.ToolCall("delete").call(ran.append)
    except ao.Reject:
        refused.append(number)

"""
PRELUDES = {**ORDERS, "never patched": PRELUDE + "telemetry = ao.setup()\n"}


def run(programs, source, order="patched first"):
    result = finish(programs.launch(programs.write(source, prelude=PRELUDES[order] + GUARDED)))
    assert result.stderr == ""


@pytest.mark.parametrize("order", PRELUDES)
def test_every_way_to_start_work_is_guarded_and_in_the_trace(programs, receiver, order):
    source = """
        with ao.Run("support", hooks=guard):
            import concurrent.futures, gevent, gevent.pool, gevent.threadpool

            class Deleter(gevent.Greenlet):
                def _run(self):
                    delete(0)

            Deleter.spawn().get()
            gevent.spawn(delete, 1).get()
            gevent.spawn_later(0.01, delete, 2).get()
            gevent.spawn(lambda: gevent.spawn(delete, 3).get()).get()
            pool = gevent.pool.Pool(2)
            pool.map(delete, [4, 5, 6])
            list(pool.imap_unordered(delete, [7, 8, 9]))
            pool.apply_async(delete, (10,)).get()
            gevent.get_hub().threadpool.apply(delete, (11,))
            gevent.get_hub().threadpool.map(delete, [12, 13])
            gevent.threadpool.ThreadPoolExecutor(1).submit(delete, 14).result()
            concurrent.futures.ThreadPoolExecutor().submit(delete, 15).result()
            thread = threading.Thread(target=delete, args=(16,))
            thread.start()
            thread.join()
            gevent.spawn_raw(delete, 17)
            pool.apply_async(int, (18,), callback=delete).get()
            gevent.sleep(0.01)
            leftovers = gevent.spawn(delete, 19), pool.map_async(delete, [20, 21, 22])
        for leftover in leftovers:
            leftover.get()

        assert (ran, sorted(refused)) == ([], list(range(23))), (ran, refused)
        pool.map(delete, [0])
        gevent.get_hub().threadpool.apply(delete)
        assert len(ran) == 2
    """
    run(programs, source, order)

    trace_id = receiver.span("invoke_agent support").trace_id
    assert sum(span.trace_id == trace_id for span in receiver.spans) == 24


@pytest.mark.parametrize(
    "start", ["gevent.spawn(serve)", "threading.Thread(target=serve, daemon=True).start()"]
)
def test_a_greenlet_that_serves_a_queue_does_not_keep_the_run_that_started_it(programs, start):
    source = f"""
        import gevent.queue
        jobs, done = gevent.queue.Queue(), gevent.queue.Queue()

        def serve():
            while True:
                done.put(delete(jobs.get()))

        with ao.Run("first", hooks=guard):
            {start}
            jobs.put(1)
            done.get()
        jobs.put(2)
        done.get()

        assert (len(ran), refused) == (1, [1])
    """
    run(programs, source)


@pytest.mark.parametrize("order", ["patched first", "never patched"])
def test_our_own_threads_and_greenlets_keep_no_run(programs, order):
    source = """
        import gc, weakref
        telemetry.shutdown()

        class Marker:
            pass

        @ao.hooks.on_end(ao.ToolCall)
        async def watch(call):
            pass

        with ao.Run("first") as first:
            first.input = Marker()
            marker = weakref.ref(first.input)
            telemetry = ao.setup(capture_content=True, redact=str.upper)
            ao.ToolCall("search", {"query": "weather"}).start().end()
            assert telemetry.flush(100)
        del first
        assert telemetry.flush(100)
        deadline = time.monotonic() + 20
        while gc.collect() >= 0 and marker() is not None:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    """
    run(programs, source, order)
