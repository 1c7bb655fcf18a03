"""A release that renames a private name loses a detail with one warning, or is not attached.

A driver's `renames` lists the names: `warned` hold a detail, `unused` must not be missed at all,
and guards cannot do without the `needed`. Its `tests` must still pass without the first two.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.needs("renames")

GUARDS = "test_a_guard_stops_the_tool or test_a_token_budget_stops or test_tokens_are_exact"


def run_renamed(driver, names, tests):
    folder = Path(__file__).parent
    packages = driver.framework.packages
    return subprocess.run(
        [
            *(sys.executable, "-m", "pytest", "-q", "-x", "--tb=short", "-k", tests),
            *("-p", "no:cacheprovider", "-p", "tests.frameworks.renaming"),
            *(f"--confcutdir={folder}", f"--framework={driver.framework.name}", str(folder)),
        ],
        env={**os.environ, "RENAMED": " ".join(names), "RENAMED_IN": " ".join(packages)},
        cwd=folder.parents[1],
        capture_output=True,
        text=True,
    )


def test_renamed_details_lose_no_guard(driver):
    warned, unused = (driver.renames.get(key, ()) for key in ("warned", "unused"))
    tests = " or ".join([GUARDS, *driver.renames.get("tests", ())])
    result = run_renamed(driver, [*warned, *unused], tests)

    assert result.returncode == 0, result.stdout + result.stderr
    assert f"warned of {sorted(warned)}" in result.stdout


def test_a_release_without_a_name_that_guards_need_is_refused(driver):
    for name in driver.renames["needed"]:
        said = run_renamed(driver, [name], "test_a_guard_stops_the_tool").stdout

        assert "ConfigError" in said, said
        assert f"{name}: upgrade agent-otel" in said
