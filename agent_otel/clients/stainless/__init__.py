"""What OpenAI's and Anthropic's SDKs share, since Stainless generates both."""

from .adapter import StainlessAdapter
from .endpoint import Endpoint
from .results import Results
from .sending import Sending

__all__ = ["Endpoint", "Results", "Sending", "StainlessAdapter"]
