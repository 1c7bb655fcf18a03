"""One stack for the whole session: a Collector and Jaeger, watched by both Prometheus releases."""

import os
import subprocess
from functools import partial

import pytest
import yaml

from stack.native import ROOT, Layout, program
from tests.stack.clients import free_ports
from tests.stack.fleet import END, SCRAPE
from tests.stack.watching import RELEASES, scrape, watching


@pytest.fixture(scope="session")
def layout(tmp_path_factory):
    layout = Layout(tmp_path_factory.mktemp("stack"), free_ports())
    with layout.jaeger(), layout.collector():
        yield layout


@pytest.fixture(scope="session")
def watchers(layout):
    with watching(layout) as watchers:
        yield watchers


@pytest.fixture(params=RELEASES)
def watcher(request, watchers):
    return watchers[request.param]


@pytest.fixture(scope="session")
def scraped(layout, watchers):
    return partial(scrape, layout)


@pytest.fixture(params=RELEASES)
def promtool(request):
    def run(*arguments):
        command = [program(request.param, "promtool"), *arguments]
        env = os.environ | {"GOGC": "1000"}  # or it spends much of its time collecting garbage
        result = subprocess.run(command, capture_output=True, text=True, env=env)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


@pytest.fixture
def expect(promtool, tmp_path):
    """Checks, for each history of series, that queries give these {labels: value} at the end."""

    def check(histories, expected, end=END, step=SCRAPE):
        queries = [
            {
                "expr": query,
                "eval_time": f"{end}s",
                "exp_samples": [{"labels": key, "value": value} for key, value in samples.items()],
            }
            for query, samples in expected.items()
        ]
        step = f"{step}s"
        tests = [
            {"name": name, "interval": step, "input_series": series, "promql_expr_test": queries}
            for name, series in histories.items()
        ]
        rules = [str(ROOT / "alerts/rules.yml")]
        file = tmp_path / "test.yml"
        file.write_text(
            yaml.safe_dump({"rule_files": rules, "evaluation_interval": step, "tests": tests})
        )
        promtool("test", "rules", file)

    return check
