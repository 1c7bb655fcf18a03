"""docs/runbooks.md as a dashboard, so that an alert's link to it works with nothing published."""

import re
from pathlib import Path

_PAGE = Path(__file__).parent.parent / "docs/runbooks.md"


def sections() -> dict[str, str]:
    """Each alert's Markdown. Links to other files become plain text, as Grafana has no files."""
    text = re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", _PAGE.read_text())
    parts = (section.partition("\n") for section in text.split("\n## ")[1:])
    return {alert: body.strip() for alert, _, body in parts}
