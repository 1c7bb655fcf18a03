"""Runs tests against a copy of a framework in which private names have really been changed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def run_renamed(package, names, folder, tests):
    """Run the tests in the file `tests`, with each of `names` changed throughout `package`."""
    pattern, found = re.compile(rf"\b({'|'.join(names)})\b"), set()
    copy = shutil.copytree(Path(package.__file__).parent, folder / package.__name__)
    for path in copy.rglob("*.py"):
        if here := pattern.findall(source := path.read_text()):
            found.update(here)
            path.write_text(pattern.sub(r"\1_renamed", source))
        if path.stem in names:
            path.rename(path.with_stem(f"{path.stem}_renamed"))
    assert found == set(names)
    framework = {"agents": "openai_agents"}.get(package.__name__, package.__name__)
    options = ["-q", "-p", "no:cacheprovider", "--confcutdir=tests/frameworks", "--timeout=100"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, f"--framework={framework}", tests],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), str(CHECKOUT)])},
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
