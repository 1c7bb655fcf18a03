"""Runs small programs in processes of their own, since set-up, signals and exit are global."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

RUNS = "agent_otel.runs"
RUN_DURATION = "gen_ai.invoke_agent.duration"
INPUT_TOKENS = "gen_ai.client.inference.usage.input_tokens"
DROPPED = "agent_otel.telemetry.dropped"

# Three spans and 100 input tokens a run.
PRELUDE = """\
import os, signal, sys, threading, time
import agent_otel as ao

# A test run started in the background hands down an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)

def work(name="support"):
    with ao.Run(name):
        with ao.ModelCall("gpt-4o", provider="openai") as call:
            call.usage = ao.Usage(input_tokens=100, output_tokens=10)
        with ao.ToolCall("search", {"query": "weather"}):
            pass

def say(*words):
    print(*words, flush=True)

def block():
    say("blocked")
    while True:
        time.sleep(0.05)

"""


class Programs:
    """Exports go to `receiver` unless told otherwise, with time to spare on a busy machine."""

    def __init__(self, folder, receiver, python=(sys.executable,)):
        self._python = python
        self.folder = folder
        self._receiver = receiver
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for process in self._started:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()

    def write(self, source, name="app.py", prelude=PRELUDE):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(prelude + textwrap.dedent(source))
        return path

    def launch(self, *arguments, to=None, **variables):
        """Start `python ARGUMENTS`. A variable given as None is left unset."""
        env = (to or self._receiver).env(AGENT_OTEL_EXIT_TIMEOUT=60) | variables
        process = subprocess.Popen(
            [*self._python, *map(str, arguments)],
            env={name: str(value) for name, value in env.items() if value is not None},
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # Not a new session: Linux gives each session as much CPU as all of pytest gets.
            process_group=0,
        )
        self._started.append(process)
        return process

    def start(self, source, **options):
        return self.launch(self.write(source), **options)

    def run(self, source, status=0, **options):
        return finish(self.start(source, **options), status)


def finish(process, status=0, stdin=None):
    stdout, stderr = process.communicate(stdin, timeout=200)
    assert process.returncode == status, f"status {process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def expect(process, word):
    """Wait for the next line of output, which starts with `word`, and return the rest of it."""
    line = process.stdout.readline()
    assert line, f"ended before saying {word!r}:\n{process.stderr.read()}"
    assert line.startswith(word), line
    return line.removeprefix(word).strip()
