"""Judges what toolyard gives to monitoring and to editors, with the tools that will read it.

Usage: monitoring.py CHECK URL KEY [ARGUMENT...]
"""

import json
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import jsonschema
import openapi_spec_validator
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

ROOT = Path(__file__).parents[2]
TRACE, PARENT, LINKED = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7", "53995c3f42cd8ad8"
PATIENCE = 120

check, url, key, *arguments = sys.argv[1:]
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(path: str, body: object = None, **headers: str) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    headers |= {"Authorization": f"Bearer {key}", "Content-Type": "application/json", "Accept": "application/json"}
    with opener.open(urllib.request.Request(url + path, data, headers), timeout=PATIENCE) as response:
        return bytes(response.read())


def call(zone: str, meta: object = None, **headers: str) -> None:
    params = {"name": "time-get_current_time", "arguments": {"timezone": zone}, "_meta": meta}
    fetch("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, **headers)


def metrics(promtool: str) -> None:
    call("UTC")
    subprocess.run([promtool, "check", "metrics"], input=fetch("/metrics"), check=True)


def dashboard(prometheus: str) -> None:
    """Every query must find something in a Prometheus that scrapes the gateway."""

    def finds(query: str) -> bool:
        for name, value in {"$tenant": ".*", "$server": ".*", "$__rate_interval": "1m"}.items():
            query = query.replace(name, value)
        try:
            with opener.open(f"{prometheus}/api/v1/query?{urllib.parse.urlencode({'query': query})}") as response:
                return bool(json.load(response)["data"]["result"])
        except urllib.error.HTTPError as error:
            assert error.code == 503, f"{query}: {error.read()!r}"
            return False

    panels = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())["panels"]
    empty = [target["expr"] for panel in panels for target in panel["targets"]]
    # The queries that end in `or vector(0)` find something whatever they name.
    empty += ["toolyard_server_up == 1", "toolyard_server_up == 0", "toolyard_database_up == 1"]
    deadline = time.monotonic() + PATIENCE
    while empty := [query for query in empty if not finds(query)]:
        assert time.monotonic() < deadline, f"these find nothing: {empty}"
        call("UTC")
        time.sleep(0.2)


def traces(port: str) -> None:
    spans: list[Span] = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            assert (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            size = request.ByteSize()
            request.DiscardUnknownFields()
            assert request.ByteSize() == size, "it has fields that OTLP does not"
            [batch] = request.resource_spans
            assert "service.name" in [attribute.key for attribute in batch.resource.attributes]
            spans.extend(span for span in batch.scope_spans[0].spans if span.trace_id.hex() == TRACE)
            self.send_response(200)
            self.end_headers()

    collector = HTTPServer(("127.0.0.1", int(port)), Collector)
    collector.timeout = 1
    meta = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "a=1"}
    began = time.time_ns()
    call("Nowhere/Land", meta, traceparent=f"00-{TRACE}-{LINKED}-01")
    deadline = time.monotonic() + PATIENCE
    while len(spans) < 2:
        assert time.monotonic() < deadline, f"only these came: {spans}"
        collector.handle_request()

    sending, serving = spans
    assert (serving.kind, sending.kind) == (Span.SPAN_KIND_SERVER, Span.SPAN_KIND_CLIENT), spans
    assert (serving.parent_span_id.hex(), sending.parent_span_id) == (PARENT, serving.span_id), spans
    assert (serving.name, serving.trace_state) == ("tools/call time-get_current_time", "a=1"), serving
    assert [link.span_id.hex() for link in serving.links] == [LINKED], serving
    assert began < serving.start_time_unix_nano < serving.end_time_unix_nano < time.time_ns(), serving
    assert serving.status.code == Status.STATUS_CODE_ERROR, serving
    assert {"mcp.method.name", "gen_ai.tool.name", "error.type"} <= {it.key for it in serving.attributes}, serving


def openapi() -> None:
    document = json.loads(fetch("/openapi.json"))
    openapi_spec_validator.validate(document)
    for path, query in [("/v1/status", ""), ("/v1/audit", ""), ("/v1/explain", "?tool=time-get_current_time")]:
        schema = document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema.validate(json.loads(fetch(path + query)), schema)


def schema() -> None:
    """The manual's examples are fragments, so only those that are a whole file are tried."""
    published = json.loads(fetch("/config.schema.json"))
    jsonschema.Draft7Validator.check_schema(published)
    validator = jsonschema.Draft7Validator(published)
    texts = [file.read_text() for file in (ROOT / "examples").glob("*.yaml")]
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        texts += [block.split("```")[0] for block in page.read_text().split("```yaml\n")[1:]]
    # An editor reads a date as text, and so does this.
    files: list[Any] = [json.loads(json.dumps(yaml.safe_load(text), default=str)) for text in texts]
    files = [file for file in files if isinstance(file, dict) and file.keys() & published["properties"].keys()]
    assert len(files) > 5, files
    for file in files:
        validator.validate(file)
    assert not validator.is_valid({"mcp_servers": {"a": {"comand": "x"}}})


checks: list[Callable[..., None]] = [metrics, dashboard, traces, openapi, schema]
{each.__name__: each for each in checks}[check](*arguments)
