"""An MCP server that acts only on calls which toolyard has signed.

Usage: verifying_server.py GATEWAY_URL AUDIENCE TENANT
"""

import asyncio
import hashlib
import json
import sys
import time
from decimal import Decimal
from typing import Any

import jwt
import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

GATEWAY, AUDIENCE, TENANT = sys.argv[1:]
KEYS = jwt.PyJWKClient(f"{GATEWAY}/.well-known/jwks.json")
LEEWAY = 5
# The ids of the assertions that were used, each until it expires.
USED: dict[str, float] = {}


def canonical(value: Any) -> str:
    """RFC 8785, except that an integer keeps all its digits."""
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: name.encode("utf-16-be"))
        return "{" + ",".join(f"{canonical(name)}:{canonical(value[name])}" for name in names) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(canonical, value)) + "]"
    if isinstance(value, float):
        return format(Decimal(repr(value)).normalize(), "f" if 1e-6 <= abs(value) < 1e21 else "e") if value else "0"
    return json.dumps(value, ensure_ascii=False)


async def verify(token: object, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(token, str):
        raise jwt.InvalidTokenError("the call has no assertion")
    key = await asyncio.to_thread(KEYS.get_signing_key_from_jwt, token)
    claims = jwt.decode(token, key, algorithms=["EdDSA"], issuer=GATEWAY, audience=AUDIENCE, leeway=LEEWAY)
    digest = hashlib.sha256(canonical(arguments).encode()).hexdigest()
    if (claims["tenant"], claims.get("tool"), claims["arguments_sha256"]) != (TENANT, tool, digest):
        raise jwt.InvalidTokenError("the assertion is for another tenant or call")
    if claims["jti"] in USED:
        raise jwt.InvalidTokenError("the assertion was used before")
    for expired in [used for used, until in USED.items() if until < time.time()]:
        del USED[expired]
    USED[claims["jti"]] = claims["exp"] + LEEWAY
    return claims


async def list_tools(context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
    return types.ListToolsResult(tools=[types.Tool(name="whoami", input_schema={"type": "object"})])


async def call_tool(context: ServerRequestContext[Any], params: types.CallToolRequestParams) -> types.CallToolResult:
    meta: dict[str, Any] = dict(context.meta or {})
    try:
        claims = await verify(meta.get("dev.toolyard/assertion"), params.name, params.arguments or {})
    except jwt.PyJWTError as error:
        return types.CallToolResult(content=[types.TextContent(text=f"Refused: {error}")], is_error=True)
    # The user and the run are signed. The ticket, from the run's mcp_meta, is not: it is only a label.
    answer = {"user": claims["user"], "run": claims["run"], "ticket": meta.get("ticket")}
    return types.CallToolResult(content=[types.TextContent(text=json.dumps(answer))])


async def main() -> None:
    server = Server("notes", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


asyncio.run(main())
