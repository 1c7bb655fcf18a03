"""One stack for the whole session: a Collector and Jaeger, watched by both Prometheus releases."""

from functools import partial

import pytest

from stack.native import Layout
from tests.stack.clients import free_ports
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
