"""The versions table agrees with all that is generated from it, and with the lock files."""

import re

import pytest

from agent_otel.adapters import FRAMEWORKS
from agent_otel.adapters.versions import VERSIONS
from tests.versions.generate import APPS, ROOT, files

LOCKS = ROOT / "tests" / "frameworks" / "frozen"


def pins(app):
    return dict(line.split("==") for line in (LOCKS / f"{app}.txt").read_text().splitlines())


def test_no_generated_file_is_stale():
    stale = [path for path, text in files().items() if text != (ROOT / path).read_text()]
    assert stale == [], "run: make versions"


def test_each_published_framework_takes_its_floor_from_the_table():
    declared = {f.name: (f.distribution, f.floor) for f in FRAMEWORKS if f.distribution}
    assert declared == {name: (v.main.name, v.main.floor) for name, v in VERSIONS.items()}


def test_each_frozen_app_has_a_lock_file_and_no_other_is_left():
    assert {lock.stem for lock in LOCKS.glob("*.txt")} == set(APPS), "run: make freeze-NAME-DATE"


@pytest.mark.parametrize("app", APPS)
def test_a_lock_file_pins_the_tables_release_with_names_and_versions_only(app):
    name, date = APPS[app]
    assert re.fullmatch(r"([a-z0-9-]+==[a-z0-9.]+\n)+", (LOCKS / f"{app}.txt").read_text())
    assert pins(app)[VERSIONS[name].main.name] == VERSIONS[name].frozen[date]


@pytest.mark.parametrize("name", VERSIONS)
def test_each_floor_is_the_oldest_release_that_is_tested(name):
    versions = VERSIONS[name]
    oldest = {each.name: each.newest for each in versions.distributions}
    if versions.frozen:
        oldest = pins(f"{name}-{min(versions.frozen)}")
    for each in versions.distributions:
        assert each.floor == oldest[each.name]
