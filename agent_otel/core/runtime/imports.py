"""Acts on a module that the app may import later, or never."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from typing import Any


def when_imported(name: str, action: Callable[[Any], object]) -> None:
    """Call `action(module)`, at once if it is imported. If it is not installed, do nothing."""
    package = name.partition(".")[0]
    if package in sys.modules or importlib.util.find_spec(package):
        import wrapt

        wrapt.register_post_import_hook(action, name)
