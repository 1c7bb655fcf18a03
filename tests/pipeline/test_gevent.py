"""Real gevent, patched before we are imported, between that and `setup()`, or after both."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.pipeline.programs import DROPPED, PRELUDE, RUNS, expect, finish
from tests.pipeline.test_workers import NO_TIMERS, assert_exactly, get, gunicorn
from tests.support.otlp_receiver import OtlpReceiver, free_port, wait_until

PATCH = "import gevent.monkey; gevent.monkey.patch_all()\n"
SETUP = "telemetry = ao.setup()\n"
IMPORT = "ao.setup, ao.policies\n"
ORDERS = {
    "patched first": PATCH + PRELUDE + SETUP,
    "imported first": PRELUDE + IMPORT + PATCH + SETUP,
    "set up first": PRELUDE + IMPORT + SETUP + PATCH,
}
EACH = """
def each(job, count=50):
    jobs = [gevent.spawn(job, number) for number in range(count)]
    return [job.get() for job in jobs]

"""


@pytest.fixture(params=ORDERS)
def order(request):
    return request.param


@pytest.fixture
def start(programs):
    def start(source, order="patched first", **options):
        app = programs.write(source, prelude=ORDERS[order] + EACH)
        return programs.launch(app, **NO_TIMERS | options)

    return start


def test_flush_and_exit_deliver(start, order, protocol):
    with OtlpReceiver(protocol) as receiver:
        source = """
            each(lambda _: work())
            assert all(each(lambda _: telemetry.flush(100), 3))
            say("flushed")
            input()
            each(lambda _: work())
        """
        process = start(source, order, to=receiver)
        expect(process, "flushed")
        assert_exactly(receiver, runs=50)
        result = finish(process, stdin="\n")

    assert result.stderr == ""
    assert_exactly(receiver, runs=100)


def test_grpc_that_the_app_has_made_cooperative_delivers(start):
    with OtlpReceiver("grpc") as receiver:
        source = """
            import grpc.experimental.gevent
            grpc.experimental.gevent.init_gevent()
            work()
        """
        finish(start(source, to=receiver))

    assert_exactly(receiver, runs=1)


def test_counts_are_exact_while_exports_race_with_greenlets(start, receiver):
    source = """
        sys.setswitchinterval(1e-4)
        each(lambda _: [(work(), gevent.sleep(0)) for _ in range(20)])
    """
    timers = dict.fromkeys(NO_TIMERS, 1)

    assert finish(start(source, **timers)).stderr == ""
    assert_exactly(receiver, runs=1000)


def test_a_back_end_that_never_answers_holds_up_no_other_greenlet(start, order, protocol):
    with OtlpReceiver(protocol, mode="silent") as dead:
        source = """
            work()
            flushing = gevent.spawn(telemetry.flush, 600)
            for _ in range(50):
                gevent.sleep(0.01)
                work()
            assert not flushing.ready()
            telemetry.shutdown(0)
        """
        result = finish(start(source, order, to=dead, OTEL_EXPORTER_OTLP_TIMEOUT=600))

    assert "Traceback" not in result.stderr


def test_an_outage_is_survived(start, receiver):
    receiver.status = 503
    source = """
        work()
        assert not telemetry.flush(1)
        say("failed")
        input()
        work()
    """
    process = start(source)
    expect(process, "failed")
    receiver.status = 200

    assert "Traceback" not in finish(process, stdin="\n").stderr
    assert_exactly(receiver, runs=2)
    assert receiver.total(DROPPED) == 0


def test_async_hooks_serve_many_greenlets_at_once(start, receiver, order):
    source = """
        import asyncio
        seen, inside, everyone = [], [], threading.Event()
        mine = threading.local()

        @ao.hooks.on_end(ao.ToolCall)
        async def watch(call):
            await asyncio.sleep(0.01)
            seen.append(await asyncio.to_thread(lambda: call.outcome))

        @ao.hooks.before(ao.ToolCall)
        async def guard(call):
            inside.append(call)
            if len(inside) == 50:
                everyone.set()
            assert everyone.wait(100)  # Switches greenlets in the middle of a task.
            async with asyncio.timeout(100):
                await asyncio.sleep(0.01)
            assert mine.number == call.args["number"]
            return mine.number % 2 == 0

        @ao.hooks.around(ao.ToolCall)
        async def double(call, proceed):
            await asyncio.sleep(0.01)
            return 2 * await proceed()

        @ao.tool
        def echo(number):
            time.sleep(0.01)
            assert asyncio._get_running_loop() is None
            return number

        def request(number):
            mine.number = number
            assert asyncio._get_running_loop() is None
            try:
                with ao.Run("support"):
                    return echo(number)
            except ao.Reject as refusal:
                return str(refusal)

        hooks_before = sys.get_asyncgen_hooks()
        answers = each(request)
        assert answers == ["refused by guard" if n % 2 else 2 * n for n in range(50)], answers
        assert telemetry.flush(100)
        assert sorted(seen) == ["ok"] * 25 + ["rejected"] * 25
        assert sys.get_asyncgen_hooks() == hooks_before
        assert gevent.wait(timeout=100)  # Nothing of ours keeps the hub busy.
    """

    assert finish(start(source, order)).stderr == ""
    assert receiver.total(RUNS) == 50


def test_flush_notices_a_watcher_that_ends_just_as_our_loop_stops(start):
    source = """
        import asyncio
        from agent_otel.core.internal import background

        @ao.hooks.on_end(ao.ToolCall, "first")
        async def start_another(call):
            await asyncio.sleep(0)
            ao.ToolCall("second", call.args).call(lambda call: None)

        @ao.hooks.on_end(ao.ToolCall, "second")
        async def take_turns(call):
            for _ in range(call.args["turns"]):
                await asyncio.sleep(0)

        for turns in range(5):  # One of these ends in the loop's last turn.
            ao.ToolCall("first", {"turns": turns}).call(lambda call: None)
            assert gevent.wait(timeout=100)
            assert background.drain(0), turns
    """

    assert finish(start(source)).stderr == ""


@pytest.mark.parametrize(
    "ask",
    [
        "def ask(call): time.sleep(0.01); return call.args['number'] % 2 == 0",
        "async def ask(call): await asyncio.sleep(0.01); return call.args['number'] % 2 == 0",
    ],
    ids=["sync", "async"],
)
def test_approval_serves_many_greenlets_beside_another_greenlets_loop(start, order, ask):
    source = f"""
        import asyncio
        {ask}
        ao.hooks.add(ao.policies.approval("echo", ask=ask))
        threading.Thread(target=asyncio.new_event_loop().run_forever, daemon=True).start()

        def request(number):
            try:
                return ao.ToolCall("echo", {{"number": number}}).call(lambda call: "ran")
            except ao.Reject as refusal:
                return str(refusal)

        answers = each(request, 20)
        assert answers == ["ran", "the person asked did not approve"] * 10, answers
    """

    assert finish(start(source, order)).stderr == ""


def test_a_gevent_timeout_interrupts_an_async_guard_and_the_tool_does_not_run(start):
    source = """
        import asyncio

        @ao.hooks.before(ao.ToolCall, "slow")
        async def guard(call):
            await asyncio.sleep(600)

        def request(_):
            with gevent.Timeout(0.05, False):
                return ao.ToolCall("slow").call(lambda call: "ran")

        assert each(request, 5) == [None] * 5
        assert asyncio._get_running_loop() is None
    """

    assert finish(start(source)).stderr == ""


SLOW_WATCHER = """
    import asyncio

    @ao.hooks.on_end(ao.Run)
    async def watch(run):
        await asyncio.sleep(0.3)
        say("watched", run.name)
"""


@pytest.mark.parametrize("wait", ["time.sleep(600)", "while True: pass"], ids=["idle", "busy"])
def test_sigterm_delivers_then_kills(start, receiver, order, wait):
    source = f"""{SLOW_WATCHER}
    work()
    with ao.Run("open"):
        say("blocked")
        {wait}
    """
    process = start(source, order)
    expect(process, "blocked")

    process.terminate()

    result = finish(process, -signal.SIGTERM)
    assert (result.stdout, result.stderr) == ("watched support\nwatched open\n", "")
    assert receiver.total(RUNS, outcome="ok") == receiver.total(RUNS, outcome="cancelled") == 1


def test_sigterm_in_the_middle_of_a_watcher_lets_it_finish(start):
    source = """
        @ao.hooks.on_end(ao.Run)
        async def watch(run):
            signal.raise_signal(signal.SIGTERM)
            say("watched")

        work()
        time.sleep(600)
    """

    assert finish(start(source), -signal.SIGTERM).stdout == "watched\n"


def test_sigterm_is_not_lost_on_a_hub_that_goes_to_sleep(start, receiver, order):
    source = """
        def take_the_signal():
            # As if it had come just before the hub blocked: nothing wakes the main thread.
            time.sleep(0.5)
            signal.raise_signal(signal.SIGTERM)

        work()
        gevent.monkey.get_original("_thread", "start_new_thread")(take_the_signal, ())
        time.sleep(600)
    """

    finish(start(source, order), -signal.SIGTERM)
    assert_exactly(receiver, runs=1)


def test_sigterm_kills_a_program_that_reaches_its_end_meanwhile(start, receiver):
    source = """
        ended = threading.Event()
        ao.hooks.on_end(ao.Run)(lambda run: (ended.set(), time.sleep(0.3)))
        ao.Run("open").start()
        gevent.get_hub().loop.run_callback(signal.raise_signal, signal.SIGTERM)
        ended.wait()
    """

    finish(start(source), -signal.SIGTERM)
    assert receiver.total(RUNS, outcome="cancelled") == 1


def test_sigterm_kills_although_a_greenlet_never_yields(start):
    source = """
        def spin():
            while True:
                pass

        gevent.spawn(spin)
        signal.raise_signal(signal.SIGTERM)
    """

    finish(start(source, AGENT_OTEL_EXIT_TIMEOUT=0.2), -signal.SIGTERM)


@pytest.mark.parametrize("wait", ["time.sleep(0.5)", "pass"], ids=["idle", "busy"])
@pytest.mark.parametrize("leave", ["sys.exit", "os._exit"])
def test_the_apps_earlier_handler_runs_after_a_flush(programs, receiver, wait, leave):
    source = f"""
        signal.signal(signal.SIGTERM, lambda *_: {leave}(7))
        ao.setup()
        work()
        say("blocked")
        while True:
            {wait}
    """
    process = programs.launch(programs.write(source, prelude=PATCH + PRELUDE), **NO_TIMERS)
    expect(process, "blocked")

    process.terminate()

    assert finish(process, 7).stderr == ""
    assert_exactly(receiver, runs=1)


def test_a_fork_repeats_neither_telemetry_nor_pending_watchers(start, order, protocol):
    with OtlpReceiver(protocol) as receiver:
        source = f"""{SLOW_WATCHER}
    work("before")
    assert telemetry.flush(100)
    work("parent")
    gevent.sleep(0.05)
    if (child := os.fork()) == 0:
        work("child")
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    """
        result = finish(start(source, order, to=receiver))

    assert sorted(result.stdout.split()[1::2]) == ["before", "child", "parent"]
    assert "Traceback" not in result.stderr
    assert_exactly(receiver, runs=3)


def test_starting_a_subprocess_runs_none_of_the_apps_greenlets_in_the_child(start, order):
    source = """
        import subprocess
        parent = os.getpid()

        def serve():
            while True:
                gevent.sleep(0)
                if os.getpid() != parent:
                    os._exit(1)

        gevent.spawn(serve)
        subprocess.run(["true"], check=True)
    """

    finish(start(source, order))


def test_setup_leaves_no_greenlet_running(start):
    finish(start("assert threading.active_count() == 1, threading.enumerate()"))


def test_greenlets_that_set_up_together_share_one_pipeline(programs):
    source = "assert len(set(each(lambda _: ao.setup(), 5))) == 1"

    finish(programs.launch(programs.write(source, prelude=PRELUDE + IMPORT + PATCH + EACH)))


def test_patching_after_setup_leaves_the_app_its_tls_and_its_pools(start):
    source = """
        import urllib3
        from concurrent.futures import ThreadPoolExecutor
        urllib3.util.create_urllib3_context()
        each(lambda _: ThreadPoolExecutor().submit(time.sleep, 0.01).result(), 5)
    """

    assert finish(start(source, "set up first")).stderr == ""


def test_the_apps_own_provider_is_flushed_over_its_own_connection(programs, receiver):
    source = """
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        telemetry = ao.setup(tracer_provider=provider)
        work()
        provider.force_flush()
        work()
    """
    app = programs.write(source, prelude=PATCH + PRELUDE)

    assert finish(programs.launch(app, **NO_TIMERS)).stderr == ""
    assert len(receiver.spans) == 6


def test_a_scrape_is_answered(start, order):
    port = free_port()
    source = """
        work()
        say("blocked")
        gevent.get_hub().threadpool.apply(input)
    """
    process = start(source, order, OTEL_EXPORTER_PROMETHEUS_PORT=port)
    expect(process, "blocked")

    with socket.create_connection(("127.0.0.1", port)) as slow:
        assert "agent_otel_runs_total{" in get(port, "/metrics")
        slow.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        slow.settimeout(100)
        assert b"agent_otel_runs_total{" in slow.makefile("rb").read()

    assert finish(process, stdin="\n").stderr == ""


WEB_APP = """
    import asyncio
    ao.setup()

    @ao.hooks.on_end(ao.Run)
    async def watch(run):
        await asyncio.sleep(0.01)
        say("watched")

    @ao.hooks.before(ao.ToolCall)
    async def guard(call):
        open(f"waiting-{call.trace_id}", "w").close()
        while not os.path.exists("go"):
            await asyncio.sleep(0.05)

    def app(request, respond):
        work()
        respond("200 OK", [])
        return [b"done"]
"""


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["no preload", "preload"])
def test_a_gunicorn_worker_drains_delivers_and_exits(programs, protocol, preload):
    programs.write(WEB_APP)
    with OtlpReceiver(protocol) as receiver, ThreadPoolExecutor(10) as clients:
        options = ("--worker-class=gevent", "--workers=1", *preload)
        server, port = gunicorn(programs, *options, to=receiver, **NO_TIMERS)
        answers = [clients.submit(get, port) for _ in range(10)]
        wait_until(lambda: len(list(programs.folder.glob("waiting-*"))) == 10)

        server.terminate()
        wait_until(lambda: len(receiver.spans) == 10)  # The worker has had the signal.
        (programs.folder / "go").touch()

        assert [answer.result() for answer in answers] == ["done"] * 10
        result = finish(server)

    assert result.stdout == "watched\n" * 10
    assert not any(word in result.stderr for word in ("Traceback", "ERROR", "MonkeyPatch"))
    assert_exactly(receiver, runs=10)
