"""Ready-made hooks. Each function returns a `Hooks`, to add process-wide or to one agent.

Each appears in spans and metrics under its own name, or under the `name=` you give it.
"""

from ._approval import approval
from ._budget import budget
from ._rate_limit import rate_limit
from ._stopping import stop_on_repeats, stop_when
from ._webhook import webhook

__all__ = ["approval", "budget", "rate_limit", "stop_on_repeats", "stop_when", "webhook"]
