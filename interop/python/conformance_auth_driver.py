"""Makes toolyard the client of an `auth/` scenario: `conformance_auth_driver.py TOOLYARD MOCK_URL`.

The suite's mock is toolyard's only server. This script calls its tool, and plays the person who runs
`toolyard server login` whenever toolyard asks for that. It has no limit of its own that the suite would accept.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

TOOLYARD, MOCK_URL = sys.argv[1:]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
MOCK_ERA = "modern" if os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"] >= "2026-07-28" else "legacy"
BROWSER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
MOST_SIGN_INS = 10


def entry() -> dict[str, Any]:
    oauth = {name: CONTEXT[name] for name in ("client_id", "client_secret") if name in CONTEXT}
    # Only where it is asked for, since the suite would try to fetch it.
    if SCENARIO == "auth/basic-cimd":
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    flow = "client_credentials" if "client-credentials" in SCENARIO else "authorization_code"
    return {"url": MOCK_URL, "protocol": MOCK_ERA, "auth": "oauth", "oauth2_flow": flow, "oauth": oauth}


def sign_in(env: dict[str, str]) -> None:
    command = [TOOLYARD, "server", "login", "mock", "--no-browser"]
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as login:
        for line in login.stderr or []:
            sys.stderr.write(line)
            if line.strip().startswith("http"):
                with contextlib.suppress(urllib.error.HTTPError):
                    BROWSER.open(line.strip()).close()
    if login.returncode != 0:
        sys.exit("toolyard refused the sign-in")


def call(env: dict[str, str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run([TOOLYARD, "call", "mock-test-tool"], env=env, capture_output=True, text=True, check=False)


def use(env: dict[str, str]) -> None:
    for _ in range(MOST_SIGN_INS):
        outcome = call(env)
        if outcome.returncode == 0:
            return
        if "toolyard server login" not in outcome.stdout + outcome.stderr:
            sys.exit(outcome.stdout + outcome.stderr)
        sign_in(env)
    sys.exit("toolyard keeps asking for a sign-in")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "toolyard.json")
        config.write_text(json.dumps({"mcp_servers": {"mock": entry()}}))
        env = {**os.environ, "TOOLYARD_DATA_DIR": folder}
        command = [TOOLYARD, "serve", "--config", str(config), "--listen", "127.0.0.1:0"]
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as gateway:
            try:
                status = [TOOLYARD, "status"]
                while subprocess.run(status, env=env, capture_output=True, check=False).stdout == b"":
                    if gateway.poll() is not None:
                        sys.exit("toolyard did not start")
                use(env)
            finally:
                gateway.terminate()


main()
