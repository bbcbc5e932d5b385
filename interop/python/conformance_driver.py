"""Makes toolyard the client of a conformance scenario: `conformance_driver.py TOOLYARD ERA MOCK_URL`.

The suite's mock is toolyard's only server. This script, speaking ERA, uses whatever toolyard then offers.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.client.context import ClientRequestContext

TOOLYARD, ERA, MOCK_URL = sys.argv[1:]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
MOCK_ERA = "modern" if os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"] >= "2026-07-28" else "legacy"
SAMPLES = {"string": "x", "integer": 1, "number": 1, "boolean": True, "object": {}, "array": []}


def fill(schema: dict[str, Any]) -> dict[str, Any]:
    """The least that satisfies a schema: its defaults, and a sample for each required field."""
    return {
        name: field.get("default", SAMPLES.get(field.get("type")))
        for name, field in schema.get("properties", {}).items()
        if "default" in field or name in schema.get("required", [])
    }


async def elicit(context: ClientRequestContext, params: types.ElicitRequestParams) -> types.ElicitResult:
    return types.ElicitResult(action="accept", content=fill(getattr(params, "requested_schema", {})))


async def use(client: Client) -> None:
    schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
    calls = CONTEXT.get("toolCalls") or [{"name": name, "arguments": fill(schema)} for name, schema in schemas.items()]
    if SCENARIO == "json-schema-2020-12-preservation":
        calls = [{"name": "json_schema_echo", "arguments": {"schema": schemas["json_schema_2020_12_tool"]}}]
    if SCENARIO == "json-schema-ref-no-deref":
        calls = []  # Its mock only lists.
    for call in calls:
        result = await client.call_tool(call["name"], call["arguments"])
        if result.is_error:
            raise RuntimeError(f"{call['name']} failed: {result.content}")
    for resource in (await client.list_resources()).resources:
        await client.read_resource(resource.uri)
    for prompt in (await client.list_prompts()).prompts:
        await client.get_prompt(prompt.name)


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "toolyard.json")
        config.write_text(json.dumps({"mcp_servers": {"mock": {"url": MOCK_URL, "prefix": "", "protocol": MOCK_ERA}}}))
        env = {**os.environ, "TOOLYARD_DATA_DIR": folder}
        gateway = StdioServerParameters(command=TOOLYARD, args=["stdio", "--config", str(config)], env=env)
        async with Client(gateway, mode="auto" if ERA == "modern" else "legacy", elicitation_callback=elicit) as client:
            await use(client)


asyncio.run(main())
