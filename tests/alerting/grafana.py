"""Reads the committed dashboards, and fills in variables as Grafana would."""

import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
ALL_FILES = sorted((ROOT / "dashboards").glob("*.json"))
FILES = [file for file in ALL_FILES if file.stem != "runbooks"]
STEP_SECONDS = 60


def targets():
    """Every query, under the name 'file/panel/reference'. The rules' notice has no title."""
    return {
        f"{file.stem}/{panel['title']}/{target['refId']}": target
        for file in FILES
        for panel in json.loads(file.read_text())["panels"]
        for target in panel["targets"]
    }


def fill_in(query, service=".*", agent=".*", seconds=3600, environment=".*", label="tenant"):
    for variable, value in {
        "$service": service,
        "$agent": agent,
        "$environment": environment,
        "$label": label,
        "$__range": f"{seconds}s",
        "$__interval": f"{STEP_SECONDS}s",
    }.items():
        query = query.replace(variable, str(value))
    return query
