"""A stand-in for Exo, not the real thing. See the README beside this package."""

from exo.agent import Agent
from exo.runner import run
from exo.swarm import Swarm
from exo.tool import tool, tool_error
from exo.tool_context import ToolContext

__all__ = ["Agent", "Swarm", "ToolContext", "run", "tool", "tool_error"]

IS_STAND_IN = True
