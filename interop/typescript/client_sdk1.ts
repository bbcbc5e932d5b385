// Carries out a plan with the TypeScript SDK 1.x, and prints what it saw.

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CreateMessageRequestSchema, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { capabilities, httpOptions, identity, plan, stdioOptions } from "./plan.ts";

const transports = {
  http: () => new StreamableHTTPClientTransport(new URL(plan.url), httpOptions),
  sse: () => new SSEClientTransport(new URL(plan.url), httpOptions),
  stdio: () => new StdioClientTransport(stdioOptions),
};

const client = new Client(identity, { capabilities });
client.setRequestHandler(CreateMessageRequestSchema, () => plan.sampling);
client.setRequestHandler(ElicitRequestSchema, () => plan.elicitation);
await client.connect(transports[plan.transport]());

const calls = [];
for (const call of plan.calls) {
  const progress: number[] = [];
  const result = await client.callTool(call, undefined, { onprogress: (step) => progress.push(step.progress) });
  calls.push({ result, progress });
}
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const prompt = await client.getPrompt(plan.prompt);
const resource = await client.readResource({ uri: plan.resource });
await client.close();
console.log(JSON.stringify({ calls, tools, prompt, resource }));
