import re

from agent_otel.adapters.frameworks import FRAMEWORKS
from tests.docs.capability_table import PAGE, updated


def test_the_tables_match_the_declarations():
    text = PAGE.read_text()
    assert text == updated(text), "run: python -m tests.docs.capability_table"


def test_every_framework_has_a_page():
    links = re.findall(r"^- \[(.*)\]\(frameworks/(\w+).md\)", PAGE.read_text(), re.M)
    assert links == [(framework.title, framework.name) for framework in FRAMEWORKS]
