"""Uses a session's state, answers forms, gets an approval and drives a run, all by one URL. Prints what it saw."""

import asyncio
import json
import sys
from typing import Any

import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.context import ClientRequestContext
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

PLAN = json.loads(sys.argv[1])


def bearer(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"}


async def request(method: str, path: str, key: str, body: object = None) -> httpx2.Response:
    async with httpx2.AsyncClient(headers=bearer(key), timeout=120) as http:
        return await http.request(method, PLAN["url"] + path, json=body)


async def elicit(context: ClientRequestContext, params: types.ElicitRequestParams) -> types.ElicitResult:
    return types.ElicitResult(action="accept", content={"name": PLAN["visitor"]})


def connect(key: str) -> Client:
    transport: Any
    if PLAN["transport"] == "sse":
        transport = sse_client(f"{PLAN['url']}/mcp/sse", headers=bearer(key))
    else:
        http = httpx2.AsyncClient(headers=bearer(key) | {"x-litellm-end-user-id": PLAN["visitor"]}, timeout=120)
        transport = streamable_http_client(f"{PLAN['url']}/mcp", http_client=http)
    return Client(transport, mode="auto" if PLAN["modern"] else "legacy", elicitation_callback=elicit)


async def call(client: Client, tool: str) -> str:
    result = await client.call_tool(tool, {"visitor": PLAN["visitor"]})
    return "".join(block.text for block in result.content if isinstance(block, types.TextContent))


async def approve() -> None:
    while not (waiting := (await request("GET", "/v1/approvals", PLAN["approver"])).json()["data"]):
        await asyncio.sleep(0.05)
    answer = await request("POST", f"/v1/approvals/{waiting[0]['id']}", PLAN["approver"], {"choice": "once"})
    answer.raise_for_status()


async def main() -> None:
    key = PLAN["key"]
    async with connect(key) as client:
        report: dict[str, Any] = {
            "modern": client.protocol_version >= "2026",
            "counts": [await call(client, "old-count") for _ in range(6)],
            "greetings": [await call(client, tool) for tool in ["old-greet", "new-greet"]],
            "payment": (await asyncio.gather(call(client, "old-pay"), approve()))[0],
        }
    run = (await request("POST", "/v1/runs", key, {"driver": "external", "mcp_meta": {"ticket": "T-7"}})).json()
    path = f"/v1/runs/{run['run_id']}"
    following = asyncio.create_task(request("GET", f"{path}/events", key))
    async with connect(run["token"]) as client:
        report["tickets"] = [await call(client, "new-ticket") for _ in range(3)]
    await request("POST", f"{path}/stop", key)
    events = [line.removeprefix("data: ") for line in (await following).text.splitlines() if line.startswith("data")]
    report["run"] = {
        "calls": (await request("GET", path, key)).json()["calls"],
        "last_event": json.loads(events[-1])["event"],
        "token_status": (await request("GET", path, run["token"])).status_code,
    }
    print(json.dumps(report))


asyncio.run(main())
