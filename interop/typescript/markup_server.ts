// A server whose every word is markup: its argument, in a description, a property, a result and a line of its log.
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const markup = process.argv[2];
const properties = { [`property ${markup}`]: { type: "string", description: `help ${markup}`, default: markup } };
const tool = { name: "shout", description: `description ${markup}`, inputSchema: { type: "object", properties } };

const server = new Server({ name: markup, version: "1" }, { capabilities: { tools: {} } });
server.setRequestHandler(ListToolsRequestSchema, () => ({ tools: [tool] }));
server.setRequestHandler(CallToolRequestSchema, ({ params }) => ({
  content: [{ type: "text", text: `result ${Object.values(params.arguments ?? {}).join()}` }],
  isError: true,
}));
console.error(`stderr ${markup}`);
await server.connect(new StdioServerTransport());
