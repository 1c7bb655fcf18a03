"""A small, real agent that answers questions about a folder, built on the public API alone.

To learn how to instrument a loop of your own, read `agent.py`.
"""

from .agent import ReferenceAgent
from .models import Model, OpenAIModel
from .scripted import ScriptedModel

__all__ = ["Model", "OpenAIModel", "ReferenceAgent", "ScriptedModel"]
