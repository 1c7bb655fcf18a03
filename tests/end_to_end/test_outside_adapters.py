"""Adapters that other distributions declare by entry point, both sound and broken."""

import textwrap

import pytest

from agent_otel.autoload import silence
from tests.pipeline.programs import Programs, finish
from tests.support.otlp_receiver import OtlpReceiver

FRAMEWORK = """
    class Agent:
        def run(self, task):
            return self.use("shout", task)

        def use(self, tool, text):
            return text.upper()
"""
DECLARATION = """
    from agent_otel.kit import Framework

    FRAMEWORK = Framework(
        name={name!r}, title="Toy", targets="Agent", adapter="{module}_adapter",
        packages={packages!r}, distribution="toy-agents", floor="1",
    )
"""
ADAPTER = """
    import toy
    from agent_otel import Run, ToolCall, kit
    from {module} import FRAMEWORK

    class ToyRun(kit.ActiveRun):
        pass

    def run(original, agent, task):
        active = ADAPTER.begin_run(agent, "toy", task)
        return active and kit.Call(active, active.run, lambda run: original(agent, run.input))

    def use(active, original, agent, tool, text):
        call = ToolCall(tool, dict(text=text))
        return active.call_sync(call, lambda call: original(agent, tool, **call.args))

    class ToyAdapter(kit.Adapter):
        def accepts(self, target):
            return isinstance(target, toy.Agent)

        def features(self):
            runs = kit.Seam("toy:Agent.run", self.intercept(Run, run))
            tools = kit.Seam("toy:Agent.use", kit.during(ToyRun, use))
            return [kit.Feature("calls", [kit.Route([runs, tools])], sees=(Run, ToolCall))]

    ADAPTER = ToyAdapter(FRAMEWORK, ToyRun)
"""
GUARD = "ao.hooks.before(ao.ToolCall, name='forbid')(lambda call: False)"
RUN = "import toy; print(toy.Agent().run('hi'))"
REJECTED, UNGUARDED = "This tool call was rejected", "HI\n"


class Site(Programs):
    """A folder of distributions, which is on the path of each program."""

    def install(self, name, entry_point=None, **modules):
        folder = f"{name.replace('-', '_')}-1.5.dist-info"
        self.write(f"Name: {name}\nVersion: 1.5\n", f"{folder}/METADATA", "")
        if entry_point:
            entries = f"[agent_otel.adapters]\ntoy = {entry_point}\n"
            self.write(entries, f"{folder}/entry_points.txt", "")
        for module, source in modules.items():
            self.write(source, f"{module}.py", "")

    def install_adapter(self, module="toy_otel", name="toy", packages=("toy",), **sources):
        fields = {"module": module, "name": name, "packages": packages}
        modules = {
            module: sources.get("declaration") or DECLARATION.format(**fields),
            f"{module}_adapter": sources.get("adapter") or ADAPTER.format(**fields),
        }
        self.install(module.replace("_", "-"), f"{module}:FRAMEWORK", **modules)

    def python(self, *arguments, status=0, **variables):
        # LangChain is installed here, and slow to import.
        skipped = f"langchain {variables.pop('skip', '')}"
        process = self.launch(*arguments, PYTHONPATH=self.folder, AGENT_OTEL_SKIP=skipped)
        return finish(process, status)

    def program(self, *lines, command=(), **options):
        app = self.write(textwrap.dedent("\n".join(lines)), prelude="import agent_otel as ao\n")
        return self.python(*command, app, **options)

    def untouched(self, *lines, **options):
        return self.program(*lines, command=("-m", "agent_otel", "run"), **options)


@pytest.fixture
def receiver():
    with OtlpReceiver() as running:
        yield running


@pytest.fixture
def site(tmp_path, receiver):
    with Site(tmp_path, receiver) as site:
        site.install("toy-agents", toy=FRAMEWORK)
        yield site


def test_one_agent_is_instrumented_and_the_framework_is_listed_as_supported(site):
    site.install_adapter()
    guarded = "import toy; print(ao.instrument(toy.Agent()).run('hi'))"
    done = site.program(GUARD, guarded, RUN, "ao.instrument(object())", status=1)

    assert done.stdout.startswith(REJECTED)
    assert done.stdout.endswith(UNGUARDED)
    assert "Toy (Agent)" in done.stderr.splitlines()[-1]


def test_all_agents_are_instrumented_until_that_is_undone_or_skipped(site):
    site.install_adapter()
    changes = ("instrument()", "uninstrument()", "instrument()", "instrument(skip='toy-agents')")
    done = site.program(GUARD, *(f"ao.{change}; {RUN}" for change in changes))

    assert [line.startswith(REJECTED) for line in done.stdout.splitlines()] == [True, False] * 2
    assert done.stderr == ""


def test_an_untouched_program_gives_a_trace(site, receiver):
    site.install_adapter()
    done = site.untouched("import sys; assert 'toy' not in sys.modules", RUN)

    assert (done.stdout, done.stderr) == (UNGUARDED, "")
    children = receiver.children(receiver.span("invoke_agent toy"))
    assert [span.name for span in children] == ["execute_tool shout"]


def test_the_doctor_lists_a_sound_adapter_and_fails_a_broken_one(site):
    site.install_adapter()
    site.install_adapter("other_otel", declaration="import missing_module")
    said = " ".join(site.python("-m", "agent_otel", "doctor", status=1).stdout.split())

    assert "ok Toy 1.5" in said
    assert "FAIL the adapter other_otel:FRAMEWORK cannot be loaded" in said
    assert "pip install -U other-otel" in said


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"declaration": "from agent_otel.kit import Newer"}, "cannot import name 'Newer'"),
        ({"declaration": "FRAMEWORK = 'toy'"}, "a str, not a Framework"),
        ({"packages": "toy"}, "a tuple of package names"),
        ({"name": "strands"}, "'strands' is taken"),
        ({"adapter": "import missing_module"}, "missing_module"),
    ],
    ids=["import", "type", "packages", "name taken", "adapter module"],
)
def test_a_broken_adapter_loses_no_guard(site, fault, cause):
    site.install_adapter(**fault)
    done = site.program("ao.instrument()", RUN, GUARD, RUN, status=1)

    assert done.stdout == UNGUARDED  # With no guard yet, it is only a warning.
    warning, *_, error = done.stderr.splitlines()
    assert cause in warning
    assert cause in error
    assert "'forbid' cannot judge" in error


def test_a_broken_adapter_loses_no_guard_of_an_untouched_program_unless_it_is_skipped(site):
    site.install_adapter(declaration="import missing_module")

    assert "'forbid' cannot judge" in site.untouched(GUARD, RUN, status=1).stderr
    skipped = site.untouched(GUARD, RUN, skip="toy-otel")
    assert (skipped.stdout, skipped.stderr) == (UNGUARDED, f"{silence.MESSAGE}\n")


def test_a_broken_adapter_leaves_other_frameworks_alone_and_explains_a_refused_agent(site):
    site.install_adapter()
    site.install_adapter("other_otel", declaration="import missing_module")
    guarded = "import toy; print(ao.instrument(toy.Agent()).run('hi'))"
    done = site.program(GUARD, guarded, "ao.instrument(object())", status=1)

    assert done.stdout.startswith(REJECTED)
    assert "missing_module" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", ["toy", "plaything"])
def test_a_second_adapter_for_one_framework_is_left_out(site, name):
    site.install_adapter()
    site.install_adapter("toy_otel_again", name=name)
    watch = "ao.hooks.before(ao.ToolCall)(lambda call: print('judged'))"
    done = site.program(watch, "ao.instrument()", RUN)

    assert done.stdout == f"judged\n{UNGUARDED}"
    assert "toy_otel_again:FRAMEWORK is left out: Toy has an adapter already" in done.stderr
