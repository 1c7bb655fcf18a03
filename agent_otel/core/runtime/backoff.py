"""How long to wait before a request is tried again."""

from __future__ import annotations

import random
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Final

_SHORTEST: Final = 0.25
_LONGEST: Final = 10
# The cap on `Retry-After`, so that a wrong header cannot stop exports for good.
_LONGEST_ASKED: Final = 900
_random: Final = random.SystemRandom()  # Not the app's generator, which it may have seeded.


def pause(failures: int) -> float:
    """Doubles with each failure in a row. The jitter keeps a fleet from returning all at once."""
    return min(_SHORTEST * 2.0 ** min(failures - 1, 16), _LONGEST) * _random.uniform(0.5, 1)


def bounded(asked: float) -> float:
    return min(asked, _LONGEST_ASKED) if asked > 0 else 0


def retry_after(header: str | None) -> float:
    """The seconds that a `Retry-After` header asks for, as a number or a date, else 0."""
    try:
        date = parsedate_tz(header)
        return bounded(mktime_tz(date) - time.time() if date else float(header or 0))
    except (ValueError, OverflowError):
        return 0
