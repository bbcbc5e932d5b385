// Uses a session's state, answers forms, gets an approval and drives a run, all by one URL. Prints what it saw.

import { setTimeout as sleep } from "node:timers/promises";
import { Client, SSEClientTransport, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

interface Plan {
  url: string;
  key: string;
  approver: string;
  transport: "http" | "sse";
  modern: boolean;
  visitor: string;
}

const plan = JSON.parse(process.argv[2]) as Plan;
const headers = (key: string) => ({ Authorization: `Bearer ${key}`, "x-litellm-end-user-id": plan.visitor });

function request(method: string, path: string, key: string, body?: object): Promise<Response> {
  return fetch(plan.url + path, { method, headers: headers(key), body: JSON.stringify(body) });
}

async function json<T>(response: Promise<Response>): Promise<T> {
  return (await (await response).json()) as T;
}

async function connect(key: string): Promise<Client> {
  const client = new Client(
    { name: "toolyard-interop", version: "1.0.0" },
    { capabilities: { elicitation: {} }, versionNegotiation: { mode: plan.modern ? "auto" : "legacy" } },
  );
  client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: plan.visitor } }));
  const options = { requestInit: { headers: headers(key) } };
  await client.connect(
    plan.transport === "sse"
      ? new SSEClientTransport(new URL(`${plan.url}/mcp/sse`), options)
      : new StreamableHTTPClientTransport(new URL(`${plan.url}/mcp`), options),
  );
  return client;
}

async function call(client: Client, tools: string[]): Promise<string[]> {
  const texts = [];
  for (const name of tools) {
    const result = await client.callTool({ name, arguments: { visitor: plan.visitor } });
    texts.push(result.content.map((block) => (block.type === "text" ? block.text : "")).join(""));
  }
  return texts;
}

async function approve(): Promise<void> {
  for (;;) {
    const { data } = await json<{ data: { id: string }[] }>(request("GET", "/v1/approvals", plan.approver));
    if (data.length > 0) {
      await json(request("POST", `/v1/approvals/${data[0].id}`, plan.approver, { choice: "once" }));
      return;
    }
    await sleep(50);
  }
}

const client = await connect(plan.key);
const modern = client.getNegotiatedProtocolVersion() === "2026-07-28";
const counts = await call(client, Array<string>(6).fill("old-count"));
const greetings = await call(client, ["old-greet", "new-greet"]);
const [[payment]] = await Promise.all([call(client, ["old-pay"]), approve()]);
await client.close();

const terms = { driver: "external", mcp_meta: { ticket: "T-7" } };
const { run_id, token } = await json<{ run_id: string; token: string }>(request("POST", "/v1/runs", plan.key, terms));
const path = `/v1/runs/${run_id}`;
const following = await request("GET", `${path}/events`, plan.key);
const agent = await connect(token);
const tickets = await call(agent, Array<string>(3).fill("new-ticket"));
await agent.close();
await json(request("POST", `${path}/stop`, plan.key));
const events = (await following.text()).split("\n").filter((line) => line.startsWith("data: "));
const run = {
  calls: (await json<{ calls: number }>(request("GET", path, plan.key))).calls,
  last_event: (JSON.parse(events[events.length - 1].slice("data: ".length)) as { event: string }).event,
  token_status: (await request("GET", path, token)).status,
};
console.log(JSON.stringify({ modern, counts, greetings, payment, tickets, run }));
