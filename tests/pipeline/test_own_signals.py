"""Apps and libraries that manage signals themselves."""

import signal

import pytest

from tests.pipeline.programs import PRELUDE, RUNS, expect, finish

# Forked children inherit this, and spawned ones import it.
FORBID = """
def forbid(name):
    allowed = getattr(signal, name)

    def call(*args, **kwargs):
        if sys._getframe(1).f_globals["__name__"].startswith("agent_otel"):
            say("touched", name)
        return allowed(*args, **kwargs)

    setattr(signal, name, call)

def forbid_signals():
    for name in ("signal", "pthread_sigmask", "set_wakeup_fd", "pthread_kill", "raise_signal"):
        forbid(name)

def check_untouched():
    work()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert _signal.set_wakeup_fd(-1) == -1

def in_a_worker(method):
    worker = multiprocessing.get_context(method).Process(target=check_untouched)
    worker.start()
    worker.join()
    assert worker.exitcode == 0
"""
WITH_CHECKS = PRELUDE + "import _signal, multiprocessing\n" + FORBID


@pytest.mark.parametrize(
    ("argument", "variable"), [("handle_sigterm=False", "true"), ("", " Off ")], ids=["code", "env"]
)
def test_switched_off_nothing_is_touched_here_or_in_workers(programs, receiver, argument, variable):
    source = f"""
        forbid_signals()
        ao.setup({argument})
        if __name__ == "__main__":
            check_untouched()
            for method in ("fork", "spawn", "forkserver"):
                in_a_worker(method)
    """
    app = programs.write(source, prelude=WITH_CHECKS)

    result = finish(programs.launch(app, AGENT_OTEL_HANDLE_SIGTERM=variable))

    assert result.stdout == ""
    assert receiver.total(RUNS) == 4


@pytest.mark.parametrize(
    ("setup", "variable"),
    [("pass", "false"), ("ao.setup(handle_sigterm=False)", None)],
    ids=["env", "code"],
)
def test_switched_off_under_the_run_command(programs, receiver, setup, variable):
    source = f"""
        if __name__ == "__main__":
            {setup}
            forbid_signals()
            check_untouched()
            in_a_worker("fork")
            in_a_worker("spawn")
    """
    app = programs.write(source, prelude=WITH_CHECKS)

    started = programs.launch("-m", "agent_otel", "run", app, AGENT_OTEL_HANDLE_SIGTERM=variable)

    assert finish(started).stdout == ""
    assert receiver.total(RUNS) == 3


def test_a_worker_that_switches_it_off_gets_everything_back(programs):
    source = """
        def switch_off():
            work()
            ao.setup().shutdown()
            ao.setup(handle_sigterm=False)
            check_untouched()

        ao.setup()
        worker = multiprocessing.get_context("fork").Process(target=switch_off)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    """
    finish(programs.launch(programs.write(source, prelude=WITH_CHECKS)))


def test_switching_off_keeps_a_handler_that_the_app_has_set_meanwhile(programs, receiver):
    app = programs.write("""
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
        ao.setup(handle_sigterm=False)
        work()
        block()
    """)
    process = programs.launch("-m", "agent_otel", "run", app)
    expect(process, "blocked")

    process.terminate()

    finish(process, 7)
    assert receiver.total(RUNS) == 1


def test_a_wrong_word_is_named(programs):
    result = programs.run("ao.setup()", status=1, AGENT_OTEL_HANDLE_SIGTERM="maybe")

    assert "AGENT_OTEL_HANDLE_SIGTERM must be true or false" in result.stderr


@pytest.mark.parametrize("first", ["setup", "handler"])
def test_a_handler_set_by_native_code_stays_in_charge(programs, receiver, first):
    steps = ["ao.setup()", "gevent.signal_handler(signal.SIGTERM, stop.set)"]
    process = programs.start(f"""
        import gevent, gevent.event
        stop = gevent.event.Event()
        {"; ".join(steps if first == "setup" else reversed(steps))}
        if gevent.fork() == 0:
            work()
            os.kill(os.getpid(), signal.SIGTERM)
            sys.exit(0 if stop.wait(100) else 1)
        assert os.wait()[1] == 0
        say("blocked")
        assert stop.wait(100)
        work()
    """)
    expect(process, "blocked")

    process.terminate()

    finish(process)
    assert receiver.total(RUNS) == 2


def test_trio_in_a_worker_finds_the_wake_up_descriptor_free(programs, receiver):
    result = programs.run(f"""
        import multiprocessing, trio
        ao.setup()

        def take_the_signal():
            time.sleep(0.5)
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

        def use_trio_then_sleep():
            work()
            trio.run(trio.sleep, 0)
            threading.Thread(target=take_the_signal, daemon=True).start()
            threading.Event().wait()

        worker = multiprocessing.get_context("fork").Process(target=use_trio_then_sleep)
        worker.start()
        worker.join(timeout=60)
        worker.kill()
        assert worker.exitcode == {-signal.SIGTERM}
    """)

    assert "Trio" not in result.stderr
    assert receiver.total(RUNS) == 1
