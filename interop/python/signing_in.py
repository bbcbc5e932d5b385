"""Calls one tool with the Python SDK's OAuth client, which is given only the gateway's URL."""

import asyncio
import sys

import httpx2
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

URL, MODE, LOGIN, TOOL = sys.argv[1:]


async def browse(url: str) -> None:
    """Stands in for the person at the browser, who fills in the provider's one form."""
    async with httpx2.AsyncClient(follow_redirects=True, timeout=60) as browser:
        form = (await browser.get(url)).raise_for_status()
        (await browser.post(form.url, data={"login": LOGIN})).raise_for_status()


async def main() -> None:
    async with asyncio.TaskGroup() as tabs:

        async def open_url(url: str) -> None:
            tabs.create_task(browse(url))

        http = httpx2.AsyncClient(auth=BrowserAuth("interop", open_url=open_url), timeout=120)
        async with Client(streamable_http_client(URL, http_client=http), mode=MODE) as client:
            print((await client.call_tool(TOOL, {})).model_dump_json(by_alias=True))


asyncio.run(main())
