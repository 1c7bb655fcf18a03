"""Every Python sample in the manual runs, and every link in it leads somewhere."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The samples of each page of the manual of 0.1.0. Programs were written from them: do not edit.
RELEASED = sorted(Path(__file__).with_name("released").glob("*.txt"))
# The samples of these pages have tests of their own, which also check the traces.
TRACED = README, OVERVIEW, LANGCHAIN, ADAPTERS = [
    ROOT / name
    for name in (
        "README.md",
        "docs/frameworks.md",
        "docs/frameworks/langchain.md",
        "docs/adapters.md",
    )
]
EXAMPLE_ADAPTER = ROOT / "examples" / "smolagents_adapter"


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


def samples(page):
    return "\n".join(python_blocks(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [p for p in PAGES if samples(p) and p not in TRACED], ids=lambda page: page.name
)
def test_samples_run(page, python, tmp_path):
    run_samples(samples(page), python, tmp_path)


@pytest.mark.parametrize("page", RELEASED, ids=lambda page: page.stem)
def test_the_samples_of_the_first_release_still_run(page, python, tmp_path):
    run_samples(page.read_text(), python, tmp_path)


def run_samples(code, python, tmp_path):
    # Collecting a framework's modules at exit would take nearly as long as importing them.
    (tmp_path / "sample.py").write_text(f"{code}\nimport gc; gc.freeze()")
    if re.search(r"^(async )?def test_", code, re.M):
        python("-m", "pytest", "sample.py")
    else:
        python("sample.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = README.read_text()
    topics = [page.name for page in PAGES if page.parent == ROOT / "docs"]
    assert [name for name in topics if f"(docs/{name})" not in readme] == []


@pytest.mark.parametrize("library", ["openai", "langchain"])
def test_the_readmes_two_lines_give_a_trace(library, python, receiver, tmp_path):
    [sample] = [block for block in python_blocks(README) if block.startswith(f"from {library}")]
    assert python_blocks(README)[2:] == [], "a further sample needs a test"
    run_samples(sample, python, tmp_path)
    run = receiver.span("invoke_agent support")
    assert [span.name for span in receiver.children(run)] == ["chat gpt-4o-mini"]


def test_the_samples_of_attaching_give_traces(python, receiver, tmp_path):
    run_samples(samples(OVERVIEW), python, tmp_path)
    [node] = receiver.children(receiver.span("invoke_agent analyst"))
    assert [span.name for span in (node, *receiver.children(node))] == [
        "node planner",
        "plan analyst",
    ]


def test_the_langchain_samples_give_traces(python, receiver, tmp_path):
    run_samples(samples(LANGCHAIN), python, tmp_path)
    assert receiver.span("invoke_workflow summarise")


def test_the_samples_for_adapter_authors_are_parts_of_the_example():
    *parts, _usage = re.findall(
        r"^```(?:python|toml)\n(.*?)^```", ADAPTERS.read_text(), re.M | re.S
    )
    files = [EXAMPLE_ADAPTER / "pyproject.toml", *EXAMPLE_ADAPTER.glob("smolagents_otel/*.py")]
    source = "".join(file.read_text() for file in files)
    assert parts
    assert [part for part in parts if part not in source] == []


def test_the_samples_for_adapter_authors_give_a_trace(python, receiver, tmp_path):
    # Installed only beside the sample, so that no other test finds its entry point.
    shutil.copytree(EXAMPLE_ADAPTER / "smolagents_otel", tmp_path / "smolagents_otel")
    (installed := tmp_path / "smolagents_otel-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: smolagents-otel\n")
    (installed / "entry_points.txt").write_text(
        "[agent_otel.adapters]\nsmolagents = smolagents_otel:SMOLAGENTS\n"
    )
    run_samples(samples(ADAPTERS), python, tmp_path)
    calls = receiver.children(receiver.span("invoke_agent analyst"))
    assert {span.name for span in calls} == {"chat gpt-4o-mini"}
