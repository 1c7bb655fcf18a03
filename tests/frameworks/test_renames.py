"""A release that renames a private name loses at most a detail, with one warning.

A driver's `renames` lists the names: `warned` hold a detail, and `unused` must not be missed.
Its `tests` must still pass without them.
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
