import os
import pty
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from agent_otel.cli import demo as demo_module
from agent_otel.cli import main
from tests.support.fork_server import preloaded_python
from tests.support.model_script import Call, Fail, Say, Tokens, Use
from tests.support.model_server import ModelServer
from tests.support.otlp_receiver import OtlpReceiver, clean_env, free_port

# Any attempt to connect is reported, and goes nowhere.
OFFLINE = """
import sys
def refuse(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("tried to connect", file=sys.stderr)
        raise OSError
sys.addaudithook(refuse)
from agent_otel.cli import main
main()
"""


def demo(*args, program=None, stdin=subprocess.DEVNULL, **variables):
    env = clean_env(OPENAI_API_KEY="unused", **variables)
    command = [*(program or [*preloaded_python(), "-m", "agent_otel"]), "demo", *map(str, args)]
    return subprocess.run(command, env=env, stdin=stdin, capture_output=True, text=True)


def counters(output):
    found = re.findall(r"^  ((?:agent_otel|gen_ai)_\S+) (\S+)$", output, re.MULTILINE)
    return {series: float(value) for series, value in found}


@pytest.fixture
def in_process(monkeypatch):
    """For what ends before telemetry is set up."""
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    return lambda *args: CliRunner().invoke(main, args)


def test_by_default_it_recovers_from_two_mistakes_offline():
    done = demo(program=[sys.executable, "-c", OFFLINE])
    assert (done.returncode, done.stderr) == (0, "")
    assert "tokens and price are made up" in done.stdout
    assert "notes/release.md:4: TODO: add the northern harbours" in done.stdout
    assert "Trace id" not in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80

    tokens, cost = re.search(r"invoke_agent reference .* (\d+) \$(\S+) ok", done.stdout).groups()
    counted = counters(done.stdout)
    usage = "gen_ai_client_inference_usage_{}_tokens_total"
    assert counted.pop(usage.format("input")) + counted.pop(usage.format("output")) == int(tokens)
    assert counted == {
        'agent_otel_runs_total{outcome="ok"}': 2,
        "agent_otel_plans_total": 2,
        'agent_otel_plan_rejections_total{rejected_by="critic"}': 1,
        'agent_otel_tool_failures_total{gen_ai_tool_name="read_file"}': 1,
        "agent_otel_cost_usd_total": float(cost),
    }


def test_with_an_endpoint_it_exports_what_it_prints():
    with OtlpReceiver() as receiver:
        done = demo(**receiver.variables)
    assert done.returncode == 0, done.stderr
    assert f"Trace id: {receiver.span('invoke_agent reference').trace_id}\n" in done.stdout
    assert len(receiver.spans) == sum("█" in line for line in done.stdout.splitlines())
    printed = counters(done.stdout)["gen_ai_client_inference_usage_input_tokens_total"]
    assert printed == receiver.total("gen_ai.client.inference.usage.input_tokens")


def test_an_endpoint_for_one_signal_exports_that_signal_alone():
    with OtlpReceiver() as receiver:
        done = demo(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{receiver.endpoint}/v1/traces")
    assert (done.returncode, done.stderr) == (0, "")
    assert {request.signal for request in receiver.requests} == {"traces"}


@pytest.mark.parametrize("args", [[], ["--traffic", "--seconds", 0.1]], ids=["once", "traffic"])
def test_an_export_that_is_turned_down_fails_the_command(args):
    with OtlpReceiver() as receiver:
        receiver.status = 401
        done = demo(*args, **receiver.variables)
    assert done.returncode == 1
    assert "Error: not all of the telemetry was delivered\n" in done.stderr


def test_a_files_text_cannot_drive_the_terminal_or_break_an_ascii_one(tmp_path):
    (tmp_path / "menu.txt").write_text("soup \x1b[2J[bold]café", encoding="utf-8")
    done = demo("Is there soup?", "--workspace", tmp_path, PYTHONIOENCODING="ascii")
    assert done.returncode == 0, done.stderr
    assert "menu.txt:1: soup \\x1b[2J[bold]caf\\xe9\n" in done.stdout
    assert done.stdout.isascii()


def test_a_real_model_cannot_write_on_the_default_task(tmp_path):
    with ModelServer() as model:
        script = model.script(
            Say("1. list_files: look", tokens=Tokens(1000, 100)),
            Use(Call("write_file", path="new.txt", text="x"), tokens=Tokens(1000, 100)),
            Say("Nothing is.", tokens=Tokens(1000, 100)),
        )
        model.find = lambda request: script
        done = demo("--workspace", tmp_path, "--model-url", model.url, "--model", "gpt-4o-mini")
    assert (done.returncode, list(tmp_path.iterdir())) == (0, []), done.stderr
    assert script.told("there is no such tool")
    assert "\nNothing is.\n" in done.stdout
    assert "made up" not in done.stdout
    assert counters(done.stdout)["agent_otel_cost_usd_total"] == 0.00063


@pytest.mark.parametrize(
    ("flag", "value", "reason"),
    [
        ("--max-steps", 1, "steps are used"),
        ("--max-tokens", 300, "tokens are used"),
        ("--max-cost", 0.0001, "is spent"),
        ("--max-seconds", 0.01, "s have passed"),
    ],
)
def test_a_budget_flag_stops_the_run(flag, value, reason):
    done = demo(flag, value)
    assert re.search(f"^Stopped by budget: .*{reason}", done.stdout, re.MULTILINE), done.stderr
    assert counters(done.stdout)['agent_otel_run_stops_total{stopped_by="budget"}'] == 1


@pytest.mark.parametrize(("typed", "is_written"), [(b"y\ny\n", True), (b"y\nn\n", False)])
def test_approve_asks_about_the_plan_and_the_write(typed, is_written, tmp_path):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    done = demo("Find soup, save to out.txt", "--workspace", tmp_path, "--approve", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert (done.returncode, done.stderr.count("Approve?")) == (0, 2), done.stderr
    assert (tmp_path / "out.txt").exists() == is_written


def test_approve_without_a_terminal_means_no():
    done = demo("--approve")
    assert "Rejected by approval: no plan was accepted: there is no terminal" in done.stdout
    assert "execute_tool" not in done.stdout


def test_an_unreachable_model_gets_one_line_without_the_password():
    address = f"127.0.0.1:{free_port()}"
    done = demo("--model-url", f"http://me:hunter2@{address}/v1", "--model", "small")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert done.stderr.startswith(f"Error: the model at {address} did not answer: APIConnection")
    assert "hunter2" not in done.stdout + done.stderr


def test_a_model_that_refuses_gets_one_line():
    with ModelServer() as model:
        script = model.script(Fail(404, "no such\nmodel"))
        done = demo(script.prompt, "--model-url", model.url, "--model", "small")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert "404" in done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--workspace", "no-such-folder"], "the workspace 'no-such-folder' does not exist"),
        (["--workspace", ""], "the workspace '' does not exist"),
        ([" "], "the task is empty"),
        (["--model-url", "http://127.0.0.1:1"], "--model-url needs --model"),
        (["--model", "gpt-4o-mini"], "set OPENAI_API_KEY"),
        (["--max-steps", "-1"], "--max-steps must be a whole number"),
        (["--max-cost", "nan"], "--max-cost must be a number"),
        (["--seconds", "5"], "--seconds goes with --traffic"),
        (["--traffic", "--seconds", "0"], "--seconds must be a number above 0"),
        (["--traffic", "--max-steps", "0"], "--max-steps cannot be combined"),
        (["--incident", "fire"], "no incident is called 'fire': try tool-failures"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(args, message, in_process):
    result = in_process("demo", *args)
    assert (result.exit_code, result.output.count("\n")) == (2, 1), result.output
    assert result.output.startswith(f"Error: {message}")


def test_a_missing_extra_is_named(in_process, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    result = in_process("demo", "--model", "small")
    assert result.exit_code == 2
    assert result.output.endswith("pip install 'agent-otel[openai]'\n")


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--traffic"], (None, None)),
        (["--incident", " Tool_Failures ", "--seconds", "5"], ("tool-failures", 5)),
    ],
)
def test_traffic_flags_are_passed_on(args, expected, in_process, monkeypatch):
    calls = []
    monkeypatch.setattr(demo_module, "run_traffic", lambda *given: calls.append(given) or True)
    assert (in_process("demo", *args).exit_code, calls) == (0, [expected])


def test_help_lists_every_command_and_version_gives_one(in_process):
    listed = in_process("--help").output.partition("Commands:")[2]
    assert re.findall(r"^  (\w+)", listed, re.MULTILINE) == ["demo", "doctor", "run", "stack"]
    assert re.fullmatch(r"agent-otel, version \d\S+\n", in_process("--version").output)
