"""Creates, finds and ends a silence in Alertmanager through toolyard, and prints what it saw."""

import asyncio
import json
import sys
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

URL, KEY, MODE = sys.argv[1:]


async def call(client: Client, tool: str, fails: bool = False, **arguments: Any) -> str:
    result = await client.call_tool(f"alerts-{tool}", arguments)
    text = "".join(block.text for block in result.content if isinstance(block, types.TextContent))
    if result.is_error != fails:
        raise RuntimeError(f"{tool} gave {text}")
    return text


async def find(client: Client, *matchers: str) -> list[str]:
    return [silence["id"] for silence in json.loads(await call(client, "listSilences", filter=matchers))]


async def main() -> None:
    now, job = datetime.now(UTC), f"a&b {MODE}"
    silence = {
        "matchers": [{"name": "job", "value": job, "isRegex": False}],
        "startsAt": now.isoformat(),
        "endsAt": (now + timedelta(hours=1)).isoformat(),
        "createdBy": "toolyard",
        "comment": 'naïve "quoted"',
    }
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {KEY}"}, timeout=120)
    async with Client(streamable_http_client(URL, http_client=http), mode=MODE) as client:
        tools = (await client.list_tools()).tools
        read_only = [tool.name for tool in tools if tool.annotations and tool.annotations.read_only_hint]
        made = json.loads(await call(client, "createSilence", body=silence))["silenceID"]
        report = {
            "read_only": sorted(name.removeprefix("alerts-") for name in read_only),
            "read": json.loads(await call(client, "getSilence", id=made)),
            "matching": await find(client, f'job="{job}"'),
            "others": await find(client, f'job="{job}"', 'team="none"'),
            "refusal": await call(client, "createSilence", fails=True, body=silence | {"matchers": None}),
        }
        await call(client, "endSilence", id=made)
        report["ended"] = json.loads(await call(client, "getSilence", id=made))
    print(json.dumps(report))


asyncio.run(main())
