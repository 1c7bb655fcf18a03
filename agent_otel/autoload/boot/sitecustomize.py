"""Python imports this as it starts, because `agent-otel run` puts its folder on PYTHONPATH."""

import importlib
import importlib.util
import os
import sys

_folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _folder]

# The environment's own sitecustomize, which this one hides, runs first.
_this = sys.modules.pop("sitecustomize")
try:
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
finally:
    sys.modules.setdefault("sitecustomize", _this)
    # The program may start some other Python, which does not have us.
    if importlib.util.find_spec("agent_otel"):
        importlib.import_module("agent_otel.autoload").start()
