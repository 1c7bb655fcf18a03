"""Reads the committed dashboards, and fills in variables as Grafana would."""

import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
FILES = sorted((ROOT / "dashboards").glob("*.json"))
STEP_SECONDS = 60


def targets():
    """Every query, under the name 'file/panel/reference'."""
    return {
        f"{file.stem}/{panel['title']}/{target['refId']}": target
        for file in FILES
        for panel in json.loads(file.read_text())["panels"]
        for target in panel["targets"]
    }


def fill_in(query, service=".*", agent=".*", seconds=3600):
    for variable, value in {
        "$service": service,
        "$agent": agent,
        "$__range_s": seconds,
        "$__range": f"{seconds}s",
        "$__interval_ms": STEP_SECONDS * 1000,
        "$__interval": f"{STEP_SECONDS}s",
    }.items():
        query = query.replace(variable, str(value))
    return query
