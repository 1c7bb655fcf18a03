"""Installs the project as users do, and runs every command far from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.otlp_receiver import OtlpReceiver, clean_env

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")

pytestmark = pytest.mark.timeout(1200)  # The first test may have to download every dependency.


def run(*command, cwd=ROOT, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def repository(folder):
    """What a commit of everything would hold. The checkout may be edited, shallow, or no clone."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-c", "user.name=test", "-c", "user.email=", f"--git-dir={folder}"]
    run(*git, "init", "--bare", env=env)
    run(*git, f"--work-tree={ROOT}", "add", "--all", env=env)
    run(*git, f"--work-tree={ROOT}", "commit", "--message=Everything", env=env)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """The `bin` folder of a new environment."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "git":
        requirement = f"git+{repository(folder / 'repository').as_uri()}"
    else:
        run(UV, "build", "--out-dir", folder)  # By way of the sdist, so that is checked too.
        [requirement] = folder.glob("*.whl")
    run(UV, "venv", "--python", sys.executable, folder / "env")
    run(UV, "pip", "install", "--python", folder / "env", requirement)
    return folder / "env" / "bin"


@pytest.fixture
def agent_otel(installed, tmp_path):
    def command(*arguments, env=None):
        env = {**(env or clean_env()), "PYTHONPATH": ""}
        return run(installed / "agent-otel", *arguments, cwd=tmp_path, env=env)

    return command


def test_it_is_a_typed_copy_outside_the_checkout(installed, tmp_path):
    program = "import agent_otel; print(agent_otel.__path__[0])"
    package = Path(run(installed / "python", "-I", "-c", program, cwd=tmp_path).strip())
    assert installed.parent in package.parents
    assert (package / "py.typed").exists()


def test_demo(agent_otel):
    output = agent_otel("demo")
    assert "invoke_agent" in output
    assert "agent_otel_plan_rejections_total" in output


def test_run(agent_otel, tmp_path):
    (tmp_path / "app.py").write_text(
        "import sys, agent_otel as ao\nwith ao.Run('app'):\n    print(sys.argv[1:])\n"
    )
    with OtlpReceiver() as receiver:
        assert agent_otel("run", "app.py", "--flag", env=receiver.env()) == "['--flag']\n"
    assert [span.name for span in receiver.spans] == ["invoke_agent app"]


def test_doctor(agent_otel):
    with OtlpReceiver() as receiver:
        agent_otel("doctor", env=receiver.env())
    assert receiver.spans


def test_stack(agent_otel, tmp_path):
    agent_otel("stack", "out")
    patterns = ["alerts/*.yml", "dashboards/**/*.yml", "dashboards/*.json", "stack/*.yaml"]
    shipped = [path.relative_to(ROOT) for pattern in patterns for path in ROOT.glob(pattern)]
    for name in ["collector-config.yaml", "docs/runbooks.md", *shipped]:
        assert (tmp_path / "out" / name).read_text() == (ROOT / name).read_text()
    assert "jaeger" in (tmp_path / "out" / "docker-compose.yml").read_text()
