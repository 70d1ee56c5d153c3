"""An official Python server over HTTP. It prints its port, and logs each tool that it runs.

Usage: http_server.py 1|2 http|sse DIR
"""

import socket
import sys
from collections.abc import Callable
from pathlib import Path

import uvicorn

major, kind, folder = sys.argv[1:]
if major == "1":
    from mcp.server.fastmcp import FastMCP as Server
else:
    from mcp.server.mcpserver import MCPServer as Server


def tool(name: str) -> Callable[[], str]:
    def run() -> str:
        with Path(folder, "received").open("a") as log:
            log.write(f'"{name}"\n')
        return f"ran {name}"

    return run


server = Server(f"python-{major}", log_level="WARNING")
for name in ("allowed", "forbidden", "hidden", "limited"):
    server.add_tool(tool(name), name=name)
app = server.sse_app() if kind == "sse" else server.streamable_http_app()
listener = socket.create_server(("127.0.0.1", 0))
print([listener.getsockname()[1]], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
