import json
import signal
import socket
import sys
from pathlib import Path

import pytest

from agent_otel.autoload import silence
from tests.pipeline.programs import INPUT_TOKENS, RUNS, Programs, expect, finish
from tests.pipeline.test_workers import get
from tests.support.model_script import Call, Say, Use
from tests.support.model_server import ModelServer
from tests.support.otlp_receiver import OtlpReceiver, free_port

SAW_NOTHING = f"{silence.MESSAGE}\n"
OPENAI_APP = """
    import sys
    from openai import OpenAI

    client = OpenAI(base_url=sys.argv[1], api_key="unused")
    messages = [{"role": "user", "content": sys.argv[2]}]
    client.chat.completions.create(model="gpt-4o-mini", messages=messages)
"""
LANGCHAIN_APP = """
    import sys
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    def add(a: int, b: int) -> int:
        "Add two numbers."
        return a + b

    model = ChatOpenAI(model="gpt-4o-mini", base_url=sys.argv[1], api_key="unused")
    agent = create_agent(model, [add], name="adder")
    print(agent.invoke({"messages": [("user", sys.argv[2])]})["messages"][-1].content)
"""
LANGCHAIN_SPANS = ["chat gpt-4o-mini", "chat gpt-4o-mini", "execute_tool add", "invoke_agent adder"]
GRAPH_APP = """
    from langgraph.graph import START, StateGraph

    graph = StateGraph(dict).add_node("echo", lambda state: state).add_edge(START, "echo")
    graph.compile(name="echo").invoke({})
"""


@pytest.fixture
def receiver():
    with OtlpReceiver() as running:
        yield running


@pytest.fixture
def programs(tmp_path, receiver):
    with Programs(tmp_path, receiver) as started:
        yield started


@pytest.fixture
def model_arguments():
    with ModelServer() as model:
        yield model.url, model.script(Use(Call("add", a=1, b=2)), Say("3")).prompt


def run(programs, *arguments, **variables):
    return programs.launch(
        "-m", "agent_otel", "run", *arguments, LANGSMITH_TRACING="false", **variables
    )


def names(receiver):
    return sorted(span.name for span in receiver.spans)


def test_an_untouched_langchain_program_gives_one_trace(programs, receiver, model_arguments):
    programs.write(LANGCHAIN_APP, "adder.py", prelude="")

    result = finish(run(programs, "adder.py", *model_arguments))

    assert (result.stdout, result.stderr) == ("3\n", "")
    assert names(receiver) == LANGCHAIN_SPANS
    assert len({span.trace_id for span in receiver.spans}) == receiver.total(RUNS) == 1
    assert receiver.spans[0].resource["service.name"] == "adder"


def test_a_program_that_uses_only_the_openai_sdk_gives_spans(programs, receiver, model_arguments):
    programs.write(OPENAI_APP, prelude="")

    assert finish(run(programs, "app.py", *model_arguments)).stderr == ""
    assert names(receiver) == ["chat gpt-4o-mini"]
    assert receiver.total(INPUT_TOKENS) == 110


def test_a_program_that_only_scores_sends_its_span(programs, receiver):
    programs.write("import agent_otel as ao; ao.score('helpful', 1, trace_id='ab' * 16)")

    assert finish(run(programs, "app.py")).stderr == ""
    assert names(receiver) == ["score helpful"]


@pytest.mark.parametrize("child_works", [True, False])
def test_only_the_program_says_that_nothing_was_seen(programs, tmp_path, child_works):
    programs.write(f"import agent_otel as ao; ao.setup(); {child_works} and work()", "child.py")
    programs.write("""
        import subprocess
        subprocess.run([sys.executable, "child.py"], check=True)
        if os.fork():
            os.wait()
    """)
    (temporary := tmp_path / "temporary").mkdir()

    result = finish(run(programs, "app.py", TMPDIR=temporary))

    assert result.stderr == ("" if child_works else SAW_NOTHING)
    assert list(temporary.iterdir()) == []


def test_spans_in_a_provider_that_the_program_sets_become_metrics(programs, receiver):
    programs.write("""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider

        trace.set_tracer_provider(TracerProvider())
        trace.get_tracer("library").start_span("invoke_agent done").end()
        left_open = trace.get_tracer("library").start_span("invoke_agent open")
    """)

    assert finish(run(programs, "app.py")).stderr == ""
    assert receiver.total(RUNS, gen_ai_agent_name="done", outcome="ok") == 1
    assert receiver.total(RUNS, gen_ai_agent_name="open", outcome="abandoned") == 1


def test_opentelemetry_instrument_picks_us_up(programs, receiver, model_arguments):
    app = programs.write(LANGCHAIN_APP, prelude="")
    loader = Path(sys.executable).with_name("opentelemetry-instrument")

    result = finish(
        programs.launch(
            *(loader, "--service_name", "desk", sys.executable, app, *model_arguments),
            LANGSMITH_TRACING="false",
        )
    )

    assert (result.stdout, result.stderr) == ("3\n", "")
    assert names(receiver) == LANGCHAIN_SPANS
    assert receiver.total(RUNS) == 1
    assert "telemetry.auto.version" in receiver.spans[0].resource


@pytest.mark.parametrize(
    "first_line",
    [
        "import langgraph.prebuilt",
        "import agent_otel as ao; ao.instrument()",
        "import agent_otel as ao; ao.setup()",
    ],
)
def test_a_graph_counts_once_whatever_comes_first(programs, receiver, first_line):
    programs.write(GRAPH_APP, prelude=first_line)

    assert finish(run(programs, "app.py")).stderr == ""
    assert names(receiver) == ["invoke_agent echo", "node echo"]
    assert receiver.total(RUNS) == 1


@pytest.mark.parametrize(
    "form", [["tools/show.py"], ["-m", "tools.show"]], ids=["script", "module"]
)
def test_the_program_sees_what_it_would_under_python(programs, form):
    programs.write(
        """
        import json, sys, sitecustomize
        print(json.dumps([sys.argv, sys.path, __name__, input(), sitecustomize.MARK]))
        print("on stderr", file=sys.stderr)
        sys.exit(42)
        """,
        "tools/show.py",
        prelude="",
    )
    folder = programs.write("MARK = 'theirs'", "site/sitecustomize.py", prelude="").parent
    arguments = [*form, "--console", "-m", "two words", "--", "--help", ""]

    plain = finish(programs.launch(*arguments, PYTHONPATH=folder), 42, stdin="typed\n")
    traced = finish(run(programs, *arguments, PYTHONPATH=folder), 42, stdin="typed\n")

    assert json.loads(traced.stdout) == json.loads(plain.stdout)
    assert traced.stderr == plain.stderr + SAW_NOTHING


def test_frameworks_that_the_program_does_not_import_stay_unimported(programs):
    programs.write("", "agents.py", prelude="")
    programs.write("""
        import agents  # the app's own
        assert not [name for name in sys.modules if name.startswith(("langchain", "langgraph"))]
    """)

    assert finish(run(programs, "app.py")).stderr == SAW_NOTHING


def test_a_signal_reaches_the_program_and_its_open_run_is_delivered(programs, receiver):
    programs.write("with ao.Run('support'): block()")
    app = run(programs, "app.py")
    expect(app, "blocked")

    app.terminate()

    finish(app, -signal.SIGTERM)
    assert receiver.span("invoke_agent support").attributes["agent_otel.outcome"] == "cancelled"


def test_console_prints_each_run_with_no_back_end(programs):
    programs.write("work(); say('answer')")

    with OtlpReceiver(mode="refuse") as nothing:
        result = finish(run(programs, "--console", "app.py", to=nothing, AGENT_OTEL_EXIT_TIMEOUT=0))

    assert result.stdout == "answer\n"
    assert "invoke_agent support" in result.stderr
    assert "execute_tool search" in result.stderr


def test_a_tracer_provider_that_the_program_sets_is_kept(programs, receiver):
    programs.write("""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        tracers, spans = TracerProvider(), InMemorySpanExporter()
        tracers.add_span_processor(SimpleSpanProcessor(spans))
        trace.set_tracer_provider(tracers)
        work()
        assert len(spans.get_finished_spans()) == 3
    """)

    assert finish(run(programs, "app.py")).stderr == ""
    assert receiver.spans == []
    assert receiver.total(RUNS) == 1


def test_the_programs_own_setup_call_wins(programs, receiver):
    programs.write("ao.setup(service_name='desk', capture_content=True); work()")

    assert finish(run(programs, "app.py")).stderr == ""
    tool = receiver.span("execute_tool search")
    assert tool.resource["service.name"] == "desk"
    assert tool.attributes["gen_ai.tool.call.arguments"] == {"query": "weather"}


def test_workers_and_agents_that_the_program_starts_are_traced_but_tools_are_not(
    programs, receiver
):
    programs.write(GRAPH_APP, "graph.py", prelude="")
    programs.write("""
        import multiprocessing, subprocess
        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=work)
            worker.start()
            worker.join()
            subprocess.run([sys.executable, "graph.py"], check=True)
            tool = "import sys; assert 'opentelemetry.sdk' not in sys.modules"
            subprocess.run([sys.executable, "-c", tool], check=True)
    """)

    finish(run(programs, "app.py", OTEL_SERVICE_NAME="desk"))

    assert receiver.total(RUNS, gen_ai_agent_name="support") == 1
    assert receiver.total(RUNS, gen_ai_agent_name="echo") == 1
    assert {span.resource["service.name"] for span in receiver.spans} == {"desk"}


@pytest.mark.parametrize(
    ("program", "variables", "cause"),
    [
        ("missing.py", {}, "no such file: 'missing.py'"),
        ("app.py", {"OTEL_EXPORTER_OTLP_PROTOCOL": "udp"}, "unknown protocol"),
        ("app.py", {"AGENT_OTEL_PRICES": "app.py"}, "'app.py' is not valid JSON"),
        ("app.py", {"OTEL_EXPORTER_PROMETHEUS_PORT": "{busy}"}, "the port is in use"),
    ],
)
def test_bad_input_gets_one_line_and_the_program_does_not_start(
    programs, program, variables, cause
):
    programs.write("say('started')")

    with socket.create_server(("127.0.0.1", 0)) as busy:
        given = {name: text.format(busy=busy.getsockname()[1]) for name, text in variables.items()}
        result = finish(run(programs, program, **given), status=2)

    (line,) = result.stderr.splitlines()
    assert cause in line
    assert result.stdout == ""


LIBRARY = """
    from opentelemetry import trace
    tracer = trace.get_tracer("library")

    @tracer.start_as_current_span("request")
    async def request():
        work()
"""


@pytest.mark.parametrize("then", ["", "ao.setup()"])
def test_other_libraries_spans_are_recorded_before_the_first_run(programs, receiver, then):
    programs.write(f"""{LIBRARY}
    import asyncio
    tracer.start_span("start-up").end()
    {then}
    asyncio.run(request())
    """)

    assert finish(run(programs, "app.py")).stderr == ""
    assert receiver.span("start-up")
    assert receiver.span("invoke_agent support").parent_id == receiver.span("request").span_id


def test_a_program_that_looks_before_it_sets_a_provider_gets_every_later_span(programs, receiver):
    programs.write(f"""{LIBRARY}
    import asyncio
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    tracer.start_span("start-up").end()
    tracers, spans = TracerProvider(), InMemorySpanExporter()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(tracers)
    asyncio.run(request())
    assert len(spans.get_finished_spans()) == 4
    """)

    assert finish(run(programs, "app.py")).stderr == ""
    assert names(receiver) == ["start-up"]


def test_each_request_to_a_web_app_is_one_trace_from_the_first(programs, receiver):
    programs.write("""
        from fastapi import FastAPI
        app = FastAPI()

        @app.get("/")
        async def ask():
            work()
            work()
            return "ok"
    """)
    port = free_port()
    server = run(programs, "-m", "uvicorn", "app:app", "--port", port)
    get(port)
    get(port)

    server.terminate()

    finish(server, -signal.SIGTERM)
    assert receiver.total(RUNS) == 4
    assert len({span.trace_id for span in receiver.spans}) == 2
    assert len(receiver.spans_named("GET /")) == 2
