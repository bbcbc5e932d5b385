"""An MCP server of both eras that counts in each session, and notes the calls that must not run twice.

Usage: counting_server.py LEDGER PORT
"""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import mcp_types as types
import uvicorn
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

LEDGER, PORT = Path(sys.argv[1]), int(sys.argv[2])
FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
COUNTS: Counter[str] = Counter()


def note(params: types.CallToolRequestParams) -> None:
    with LEDGER.open("a") as ledger:
        print(params.name, (params.arguments or {})["visitor"], file=ledger)


def text(said: object) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=str(said))])


async def greet(
    context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> types.CallToolResult | types.InputRequiredResult:
    if context.protocol_version < "2026":
        note(params)
        answer: Any = await context.session.elicit_form("Who are you?", FORM, context.request_id)
    elif params.input_responses:
        answer = params.input_responses["who"]
    else:
        form = types.ElicitRequestFormParams(message="Who are you?", requested_schema=FORM)
        return types.InputRequiredResult(input_requests={"who": types.ElicitRequest(params=form)})
    return text(f"Hello, {answer.content['name']}")


async def list_tools(context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
    names = ["count", "greet", "pay", "ticket"]
    return types.ListToolsResult(tools=[types.Tool(name=name, input_schema={"type": "object"}) for name in names])


async def call_tool(
    context: ServerRequestContext[Any, Any], params: types.CallToolRequestParams
) -> types.CallToolResult | types.InputRequiredResult:
    if params.name == "count" and context.request:
        session = context.request.headers["mcp-session-id"]
        COUNTS[session] += 1
        return text(COUNTS[session])
    if params.name == "greet":
        return await greet(context, params)
    if params.name == "pay":
        note(params)
        return text("Paid")
    return text(dict(context.meta or {}).get("ticket"))


server = Server("counter", on_list_tools=list_tools, on_call_tool=call_tool)
uvicorn.run(server.streamable_http_app(), port=PORT, log_level="warning", timeout_graceful_shutdown=1)
