"""Connects to MCP servers in the same way on both major versions."""

import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import mcp
from mcp.client.stdio import stdio_client
from mcp.shared.memory import create_client_server_memory_streams

IS_V2 = hasattr(mcp, "Client")
SERVER = str(Path(__file__).with_name("mcp_server.py"))
UNDER_RUN = ["-m", "agent_otel", "run"]


def command(env, *launcher):
    return mcp.StdioServerParameters(command=sys.executable, args=[*launcher, SERVER], env=env)


@asynccontextmanager
async def session_on(transport):
    async with transport as streams, mcp.ClientSession(*streams[:2]) as session:
        await session.initialize()
        yield session


def over_stdio(parameters, errors=None):
    return session_on(stdio_client(parameters, errlog=errors or sys.__stderr__))


def low_level(server):
    return getattr(server, "_lowlevel_server", None) or getattr(server, "_mcp_server", server)


@asynccontextmanager
async def _memory(server):
    streams = create_client_server_memory_streams()
    async with streams as (ours, theirs), anyio.create_task_group() as tasks:
        tasks.start_soon(server.run, *theirs, server.create_initialization_options())
        yield ours
        tasks.cancel_scope.cancel()


def in_memory(server):
    return session_on(_memory(low_level(server)))


def wire(result):
    return result.model_dump(by_alias=True)


def said(result):
    """Whether it is an error, and its text."""
    return wire(result)["isError"], result.content[0].text
