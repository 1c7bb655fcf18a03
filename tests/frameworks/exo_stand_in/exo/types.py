from typing import Any

from pydantic import BaseModel


class Record(BaseModel, frozen=True):
    pass


class Usage(Record):
    input_tokens: int = 0
    output_tokens: int = 0


class ToolCall(Record):
    id: str
    name: str
    arguments: str = ""


class Action(Record):
    tool_call_id: str
    tool_name: str
    arguments: dict[str, Any]


class UserMessage(Record):
    role: str = "user"
    content: str


class AssistantMessage(Record):
    role: str = "assistant"
    content: str = ""
    tool_calls: list[ToolCall] = []


class ToolResult(Record):
    role: str = "tool"
    tool_call_id: str
    tool_name: str
    content: Any = ""
    error: str | None = None


class AgentOutput(Record):
    text: str = ""
    tool_calls: list[ToolCall] = []


class RunResult(Record):
    output: str = ""
