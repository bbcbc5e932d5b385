"""Starts an external run, calls verifying servers with its token, and prints what they said."""

import asyncio
import json
import sys
from typing import Any

import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

URL, KEY, MASTER_KEY, MODE = sys.argv[1:]
# Values on which two writers of canonical JSON could differ.
ARGUMENTS = {
    "ｚ": [1.0, 0.1, -0.0, 1e21, 1e20, 1.5e-7, 1e-6, -2.5e300, 2**70, True, None],
    "😀": 'naïve "quoted" \\ / \n \x01 \x7f \u2028',
    "a": {"y": [], "x": {}},
}


async def post(path: str, key: str, body: dict[str, Any]) -> Any:
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=120) as http:
        return (await http.post(URL + path, json=body)).raise_for_status().json()


async def ask(client: Client, server: str) -> str:
    forged: Any = {"ticket": "forged", "dev.toolyard/assertion": "forged"}
    result = await client.call_tool(f"{server}-whoami", ARGUMENTS, meta=forged)
    return "".join(block.text for block in result.content if isinstance(block, types.TextContent))


async def main() -> None:
    run = await post("/v1/runs", KEY, {"driver": "external", "mcp_meta": {"ticket": "T-7"}})
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {run['token']}"}, timeout=120)
    async with Client(streamable_http_client(f"{URL}/mcp", http_client=http), mode=MODE) as client:
        report = {"run_id": run["run_id"], "signed": await ask(client, "notes")}
        await post("/v1/assertions/rotate", MASTER_KEY, {})
        report["rotated"] = await ask(client, "notes")
        report |= {server: await ask(client, server) for server in ["misnamed", "unsigned"]}
    print(json.dumps(report))


asyncio.run(main())
