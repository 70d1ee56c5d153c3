"""Drives the official Python client for tests/src/sdk.rs.

Usage: client.py 1|2 stdio COMMAND... | http URL | sse URL
"""

import json
import os
import sys
from contextlib import AsyncExitStack
from typing import Any

import anyio
import mcp
from anyio.abc import Process

# The SDK keeps the server's process to itself, and the tests want its exit status.
servers: list[Process] = []
open_process = anyio.open_process


async def open_and_remember(*args: Any, **options: Any) -> Process:
    servers.append(await open_process(*args, **options))
    return servers[-1]


def say(**answer: object) -> None:
    print(json.dumps(answer), flush=True)


def make_transport(kind: str, target: str, *args: str) -> Any:
    if kind == "stdio":
        server = mcp.StdioServerParameters(command=target, args=list(args), env=dict(os.environ))
        return mcp.stdio_client(server)
    if kind == "sse":
        from mcp.client.sse import sse_client

        return sse_client(target)
    from mcp.client.streamable_http import streamable_http_client

    return streamable_http_client(target)


async def connect(stack: AsyncExitStack, major: str, kind: str, *target: str) -> Any:
    transport = make_transport(kind, *target)
    if major == "2":
        mode = "legacy" if kind == "sse" else "auto"
        client = await stack.enter_async_context(mcp.Client(transport, mode=mode))
        say(protocol=client.protocol_version)
        return client
    reader, writer, *_ = await stack.enter_async_context(transport)
    session = await stack.enter_async_context(mcp.ClientSession(reader, writer))
    say(protocol=(await session.initialize()).protocolVersion)
    return session


async def obey(client: Any, order: dict[str, Any]) -> None:
    try:
        if "list" in order:
            result = await client.list_tools()
        else:
            result = await client.call_tool(order["tool"], order["arguments"])
    except Exception as error:  # noqa: BLE001 - the test decides whether it was expected
        say(error={"message": repr(error)})
    else:
        say(result=result.model_dump(mode="json", by_alias=True, exclude_none=True))


async def main() -> None:
    anyio.open_process = open_and_remember
    # The SDK gives a server two seconds to end, which a busy machine may not.
    mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT = 30
    async with AsyncExitStack() as stack:
        client = await connect(stack, *sys.argv[1:])
        async for line in anyio.wrap_file(sys.stdin):
            await obey(client, json.loads(line))
    code = await servers[-1].wait() if servers else None
    say(exit=128 - code if code and code < 0 else code)


anyio.run(main)
