"""Carries out the plan in the first argument with the Python SDK 2.x, and prints what it saw."""

import asyncio
import json
import os
import sys
from typing import Any

import httpx2
import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.client.context import ClientRequestContext
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

PLAN = json.loads(sys.argv[1])


def transport() -> Any:
    if PLAN["transport"] == "stdio":
        return stdio_client(StdioServerParameters(command=PLAN["command"], args=PLAN["args"], env=dict(os.environ)))
    if PLAN["transport"] == "sse":
        return sse_client(PLAN["url"], headers=PLAN["headers"])
    return streamable_http_client(PLAN["url"], http_client=httpx2.AsyncClient(headers=PLAN["headers"], timeout=120))


async def sample(context: ClientRequestContext, params: types.CreateMessageRequestParams) -> types.CreateMessageResult:
    return types.CreateMessageResult.model_validate(PLAN["sampling"])


async def elicit(context: ClientRequestContext, params: types.ElicitRequestParams) -> types.ElicitResult:
    return types.ElicitResult.model_validate(PLAN["elicitation"])


async def call(client: Client, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    seen: list[float] = []

    async def note(progress: float, total: float | None, message: str | None) -> None:
        seen.append(progress)

    result = await client.call_tool(name, arguments, progress_callback=note)
    return {"result": result.model_dump(mode="json", by_alias=True), "progress": seen}


async def main() -> None:
    mode = "auto" if PLAN["modern"] else "legacy"
    async with Client(transport(), mode=mode, sampling_callback=sample, elicitation_callback=elicit) as client:
        report = {
            "revision": client.protocol_version,
            "calls": [await call(client, each["name"], each["arguments"]) for each in PLAN["calls"]],
            "tools": [tool.name for tool in (await client.list_tools()).tools],
            "prompt": (await client.get_prompt(**PLAN["prompt"])).model_dump(mode="json"),
            "resource": (await client.read_resource(PLAN["resource"])).model_dump(mode="json"),
        }
    print(json.dumps(report))


asyncio.run(main())
