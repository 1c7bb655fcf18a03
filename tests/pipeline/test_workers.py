import signal
import socket
import urllib.error
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.pipeline.programs import INPUT_TOKENS, RUN_DURATION, RUNS, expect, finish
from tests.support.otlp_receiver import OtlpReceiver, free_port, wait_until

# Only the end of a process can deliver anything.
NO_TIMERS = {
    "OTEL_BSP_SCHEDULE_DELAY": 600_000,
    "OTEL_BLRP_SCHEDULE_DELAY": 600_000,
    "OTEL_METRIC_EXPORT_INTERVAL": 600_000,
}


def assert_exactly(receiver, runs):
    assert len(receiver.spans) == len({span.span_id for span in receiver.spans}) == 3 * runs
    assert receiver.total(RUNS) == receiver.total(RUN_DURATION) == runs
    assert receiver.total(INPUT_TOKENS) == 100 * runs
    assert len(receiver.logs) == 2 * runs
    history = defaultdict(list)
    for point in receiver.all_points:
        if point.name == RUNS:
            history[point.resource["service.instance.id"], repr(point.attributes)].append(
                point.value
            )
    assert all(values == sorted(values) for values in history.values())


def runs_by_process(receiver):
    return sorted(point.value for point in receiver.points(RUNS, outcome="ok") if point.value)


def test_a_raw_fork_repeats_nothing_of_its_parents(programs, protocol):
    with OtlpReceiver(protocol) as receiver:
        result = programs.run(
            """
            telemetry = ao.setup()
            work()
            assert telemetry.flush(60)
            work()
            if (child := os.fork()) == 0:
                work()
                os._exit(0 if telemetry.flush(60) else 1)
            assert os.waitpid(child, 0)[1] == 0
            work()
            """,
            to=receiver,
            **NO_TIMERS,
        )

    assert "agent-otel" not in result.stderr
    assert_exactly(receiver, runs=4)
    assert runs_by_process(receiver) == [1, 3]
    for items in (receiver.spans, receiver.logs):
        identities = {item.resource["service.instance.id"] for item in items}
        assert identities == {p.resource["service.instance.id"] for p in receiver.points(RUNS)}


def test_a_child_forked_inside_a_run_joins_its_trace_and_does_not_end_it(programs, receiver):
    programs.run("""
        ao.setup()
        with ao.Run("support"):
            if (child := os.fork()) == 0:
                with ao.ToolCall("search", {}):
                    sys.exit()
            os.waitpid(child, 0)
    """)

    (tool,) = receiver.children(receiver.span("invoke_agent support"))
    assert tool.name == "execute_tool search"
    assert receiver.total(RUNS) == 1


def test_sending_imports_nothing_that_a_fork_could_interrupt(programs, protocol):
    with OtlpReceiver(protocol) as receiver:
        programs.run(
            """
            telemetry = ao.setup()
            work()
            before = set(sys.modules)
            assert telemetry.flush(60)
            assert set(sys.modules) == before
            """,
            to=receiver,
            **NO_TIMERS,
        )


def test_forking_while_telemetry_is_being_sent_never_deadlocks(programs, receiver):
    programs.run(
        """
        import multiprocessing
        ao.setup()
        for _ in range(25):
            work()
            child = multiprocessing.get_context("fork").Process(target=work)
            child.start()
            child.join()
        """,
        OTEL_METRIC_EXPORT_INTERVAL=1,
        OTEL_BSP_SCHEDULE_DELAY=1,
    )

    assert_exactly(receiver, runs=50)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_workers_need_no_extra_code(programs, receiver, method):
    programs.run(
        f"""
        import multiprocessing
        ao.setup()

        def do(runs):
            for _ in range(runs):
                work()

        if __name__ == "__main__":
            do(1)
            start = multiprocessing.get_context({method!r})
            workers = [start.Process(target=do, args=(runs,)) for runs in (3, 5)]
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join()
                assert worker.exitcode == 0
        """,
        **NO_TIMERS,
    )

    assert_exactly(receiver, runs=9)
    assert runs_by_process(receiver) == [1, 3, 5]


@pytest.mark.parametrize(
    "pool",
    [
        "ao.setup(); pool = fork.Pool(2)",
        "ao.setup(); pool = fork.Pool(2, maxtasksperchild=1)",
        "pool = fork.Pool(2, initializer=ao.setup)",
        "ao.setup(); pool = ProcessPoolExecutor(2, fork)",
    ],
)
def test_pool_workers_deliver_however_the_pool_ends_them(programs, receiver, pool):
    programs.run(
        f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        fork = multiprocessing.get_context("fork")
        {pool}
        with pool:
            list(pool.map(work, ["support"] * 8))
        """,
        **NO_TIMERS,
    )

    assert_exactly(receiver, runs=8)


def test_a_worker_that_runs_no_agent_does_not_wait_for_a_dead_collector(programs):
    with OtlpReceiver(mode="silent") as dead:
        programs.run(
            """
            import multiprocessing
            telemetry = ao.setup()
            work()
            child = multiprocessing.get_context("fork").Process(target=int)
            child.start()
            child.join(timeout=30)
            assert child.exitcode == 0
            telemetry.shutdown(0)
            """,
            to=dead,
            OTEL_EXPORTER_OTLP_TIMEOUT=600,
        )


def test_terminate_still_kills_a_worker_that_is_stuck_in_native_code(programs):
    programs.run("""
        import itertools, multiprocessing
        ao.setup()
        fork = multiprocessing.get_context("fork")
        stuck = fork.RawValue("q")

        def spin():
            # One C call that never returns, and says that it has begun.
            any(map(setattr, itertools.repeat(stuck), itertools.repeat("value"), itertools.count()))

        child = fork.Process(target=spin)
        child.start()
        while not stuck.value:
            time.sleep(0.01)
        child.terminate()
        child.join(timeout=30)
        child.kill()
        assert child.exitcode == -signal.SIGTERM
    """)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_terminate_is_not_lost_on_a_worker_that_goes_to_sleep(programs, receiver, method):
    programs.run(f"""
        import multiprocessing
        ao.setup()

        def take_the_signal():
            # As if it had come just before the main thread blocked: nothing wakes that thread.
            time.sleep(0.5)
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

        def work_and_sleep():
            work()
            threading.Thread(target=take_the_signal, daemon=True).start()
            threading.Event().wait()

        if __name__ == "__main__":
            child = multiprocessing.get_context({method!r}).Process(target=work_and_sleep)
            child.start()
            child.join(timeout=60)
            child.kill()
            assert child.exitcode == -signal.SIGTERM
    """)

    assert_exactly(receiver, runs=1)


def test_terminating_a_workers_child_spares_the_worker(programs):
    programs.run("""
        import multiprocessing
        ao.setup()
        fork = multiprocessing.get_context("fork")

        def stop_itself():
            signal.signal(signal.SIGTERM, lambda *_: None)
            signal.raise_signal(signal.SIGTERM)

        def parent():
            work()
            child = fork.Process(target=stop_itself)
            child.start()
            child.join()
            time.sleep(1)

        worker = fork.Process(target=parent)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    """)


def test_terminate_is_not_lost_on_a_worker_that_is_still_starting(programs):
    programs.run("""
        import multiprocessing
        ao.setup()
        for _ in range(30):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
            child.start()
            child.terminate()
            child.join(timeout=30)
            child.kill()
            assert child.exitcode == -signal.SIGTERM
    """)


def test_one_shot_processes_add_up_even_when_given_one_instance_id(programs, receiver):
    for _ in range(3):
        programs.run("ao.setup(); work()", OTEL_RESOURCE_ATTRIBUTES="service.instance.id=pod-7")

    assert_exactly(receiver, runs=3)
    assert all(p.resource["service.instance.id"].startswith("pod-7-") for p in receiver.points())


def test_a_run_handed_to_another_process_stays_one_trace(programs, receiver):
    programs.write(
        """
        import json
        from opentelemetry import context, propagate
        ao.setup(service_name="worker")
        context.attach(propagate.extract(json.load(sys.stdin)))
        work("researcher")
        """,
        "worker.py",
    )
    programs.run("""
        import json, subprocess
        from opentelemetry import propagate
        ao.setup(service_name="front")
        with ao.Run("support"), ao.ToolCall("delegate", {}):
            propagate.inject(headers := {})
            subprocess.run([sys.executable, "worker.py"], input=json.dumps(headers), text=True)
    """)

    assert len({span.trace_id for span in receiver.spans}) == 1
    remote = receiver.span("invoke_agent researcher")
    assert remote.parent_id == receiver.span("execute_tool delegate").span_id
    assert remote.resource["service.name"] == "worker"


WEB_APP = """
    ao.setup({})

    def app(request, respond):
        work()
        respond("200 OK", [])
        return [b"%d" % os.getpid()]
"""


GUNICORN_CONFIG = """
    from pathlib import Path

    def post_worker_init(worker):
        Path(f"booted-{worker.pid}").touch()

    def child_exit(server, worker):
        Path(f"booted-{worker.pid}").unlink(missing_ok=True)
"""


def gunicorn(programs, *options, **variables):
    programs.write(GUNICORN_CONFIG, "gunicorn.conf.py", prelude="")
    port = free_port()
    server = programs.launch(
        *("-m", "gunicorn", "--workers=2", f"--bind=127.0.0.1:{port}", "--no-control-socket"),
        # gunicorn misses a SIGTERM to a worker that is booting, and kills it after this long.
        *("--timeout=200", "--graceful-timeout=40", *options, "app:app"),
        **variables,
    )
    return server, port


def stop_gunicorn(programs, server):
    """Lets both workers boot first, so that the stop does not wait for the graceful timeout."""
    wait_until(lambda: len(list(programs.folder.glob("booted-*"))) == 2, timeout=200)
    server.terminate()
    return finish(server)


def get(port, path="/"):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_listening)
    with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=120) as response:
        return response.read().decode()


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["no preload", "preload"])
def test_gunicorn_workers_are_exact_through_restarts_and_shutdown(programs, protocol, preload):
    programs.write(WEB_APP.format(""))
    with OtlpReceiver(protocol) as receiver:
        server, port = gunicorn(programs, "--max-requests=3", *preload, to=receiver, **NO_TIMERS)
        workers = {get(port) for _ in range(8)}
        stop_gunicorn(programs, server)

    assert_exactly(receiver, runs=8)
    assert len(runs_by_process(receiver)) == len(workers) >= 3


def test_a_scrape_port_refuses_to_start_in_several_gunicorn_workers(programs):
    programs.write(WEB_APP.format(f"prometheus_port={free_port()}"))

    server, _ = gunicorn(programs)
    _, stderr = server.communicate(timeout=200)

    assert server.returncode != 0
    assert "With several worker processes, send metrics by OTLP" in stderr


def test_a_scrape_port_refuses_to_show_partial_counts_of_preloaded_workers(programs):
    metrics_port = free_port()
    programs.write(WEB_APP.format(f"prometheus_port={metrics_port}"))
    server, port = gunicorn(programs, "--preload")
    get(metrics_port, "/metrics")

    get(port)

    with pytest.raises(urllib.error.HTTPError, match="503") as refusal:
        get(metrics_port, "/metrics")
    with refusal.value as response:
        assert "send metrics by OTLP" in response.read().decode()
    assert "send metrics by OTLP" in stop_gunicorn(programs, server).stderr


def test_a_registry_in_a_gunicorn_worker_warns_that_it_is_partial(programs):
    programs.write(
        "\n    from prometheus_client import REGISTRY" + WEB_APP.format("registry=REGISTRY")
    )
    server, port = gunicorn(programs)
    get(port)

    assert "only the worker that answers" in stop_gunicorn(programs, server).stderr


@pytest.mark.parametrize("recycled", [False, True], ids=["shut down", "recycled"])
def test_celery_prefork_workers_are_exact(programs, receiver, recycled):
    programs.write("""
        from celery import Celery
        ao.setup()
        app = Celery("app", broker="filesystem://")
        folders = {"data_folder_in": "queue", "data_folder_out": "queue", "polling_interval": 0.1}
        app.conf.broker_transport_options = folders
        app.conf.worker_enable_remote_control = False

        @app.task(name="ask")
        def ask(number):
            work()
            open(f"done-{number}", "w").close()
    """)
    (programs.folder / "queue").mkdir()
    finish(programs.launch("-c", "import app; [app.ask.delay(n) for n in range(5)]"))

    worker = programs.launch(
        *("-m", "celery", "-A", "app", "worker", "--pool=prefork", "--concurrency=2"),
        *("--without-gossip", "--without-mingle", "--without-heartbeat"),
        *(["--max-tasks-per-child=1"] if recycled else []),
        **NO_TIMERS,
    )
    wait_until(lambda: len(list(programs.folder.glob("done-*"))) == 5, timeout=200)
    if recycled:  # with this broker, shutdown sends SIGKILL to replacement workers
        wait_until(lambda: receiver.total(RUNS) == 5 and len(receiver.logs) == 10)
    worker.send_signal(signal.SIGTERM)
    finish(worker)

    assert_exactly(receiver, runs=5)
    assert not recycled or runs_by_process(receiver) == [1] * 5


def test_a_run_that_uvicorn_lets_finish_after_sigterm_is_delivered(programs, receiver):
    programs.write("""
        import asyncio
        ao.setup()

        async def app(request, receive, send):
            async with ao.Run("support"):
                say("blocked")
                await asyncio.to_thread(input)
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body"})
    """)
    port = free_port()
    server = programs.launch(
        *("-m", "uvicorn", "--host=127.0.0.1", f"--port={port}", "--lifespan=off", "app:app"),
        **NO_TIMERS,
    )
    with ThreadPoolExecutor() as client:
        response = client.submit(get, port)
        expect(server, "blocked")
        server.terminate()
        wait_until(lambda: "Shutting down" in server.stderr.readline())
        finish(server, -signal.SIGTERM, stdin="\n")
        response.result()

    assert receiver.span("invoke_agent support").attributes["agent_otel.outcome"] == "ok"
    assert receiver.total(RUNS, outcome="ok") == 1


def test_a_worker_that_leaves_its_work_to_threads_is_recorded_until_they_end(programs, receiver):
    programs.run(
        """
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        ao.setup()
        idle = ThreadPoolExecutor()

        def consume():
            threading.main_thread().join()
            work()
            work()

        def start_consumer():
            ao.setup().shutdown()
            ao.setup()
            idle.submit(work).result()
            threading.Thread(target=consume).start()

        child = multiprocessing.get_context("fork").Process(target=start_consumer)
        child.start()
        child.join()
        assert child.exitcode == 0
        """,
        **NO_TIMERS,
    )

    assert_exactly(receiver, runs=3)


def test_a_worker_whose_thread_waits_for_all_the_others_exits(programs, receiver):
    programs.run(
        """
        import multiprocessing
        ao.setup()

        def clean_up_last():
            threading.main_thread().join()
            for thread in threading.enumerate():
                if not thread.daemon and thread is not threading.current_thread():
                    thread.join(20)
                    if thread.is_alive():
                        os._exit(1)
            work()

        start_cleaner = lambda: threading.Thread(target=clean_up_last).start()
        child = multiprocessing.get_context("fork").Process(target=start_cleaner)
        child.start()
        child.join()
        assert child.exitcode == 0
        """,
        **NO_TIMERS,
    )

    assert_exactly(receiver, runs=1)
