// Carries out a plan with the TypeScript SDK 2.x, and prints what it saw.

import { Client, SSEClientTransport, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { capabilities, httpOptions, identity, plan, stdioOptions } from "./plan.ts";

const transports = {
  http: () => new StreamableHTTPClientTransport(new URL(plan.url), httpOptions),
  sse: () => new SSEClientTransport(new URL(plan.url), httpOptions),
  stdio: () => new StdioClientTransport(stdioOptions),
};

const client = new Client(identity, { capabilities, versionNegotiation: { mode: plan.modern ? "auto" : "legacy" } });
client.setRequestHandler("sampling/createMessage", () => plan.sampling);
client.setRequestHandler("elicitation/create", () => plan.elicitation);
await client.connect(transports[plan.transport]());

const revision = client.getNegotiatedProtocolVersion();
const calls = [];
for (const call of plan.calls) {
  const progress: number[] = [];
  const result = await client.callTool(call, { onprogress: (step) => progress.push(step.progress) });
  calls.push({ result, progress });
}
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const prompt = await client.getPrompt(plan.prompt);
const resource = await client.readResource({ uri: plan.resource });
await client.close();
console.log(JSON.stringify({ revision, calls, tools, prompt, resource }));
