"""An MCP server for both major versions, which does not import agent_otel.

Run it as `python mcp_server.py` for stdio, or with a port for streamable HTTP.
"""

import asyncio
import json
import sys

try:
    from mcp.server.mcpserver import Context, MCPServer
except ImportError:
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as MCPServer


def build(ran=None):
    server, ran = MCPServer("sums"), [] if ran is None else ran

    @server.tool()
    async def divide(a: int, b: int) -> str:
        """Divide."""
        ran.append((a, b))
        return f"quotient {a // b}"

    @server.tool()
    async def tell(secret: str, fail: bool = False) -> str:
        """Repeat, or fail with the same words."""
        if fail:
            raise PermissionError(secret)
        return secret

    @server.tool()
    async def meta(ctx: Context) -> str:
        """The request's `_meta`."""
        return json.dumps(dict(ctx.request_context.meta or {}))

    @server.tool()
    async def hang(ctx: Context) -> str:
        """Never answer."""
        ran.append("hang")
        await ctx.report_progress(1)
        await asyncio.Event().wait()

    return server


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        app = build().streamable_http_app()
        uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
    else:
        build().run()
