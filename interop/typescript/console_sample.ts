// A made-up installation for console_tour.ts: 20 servers with 500 tools, a dozen keys and a million records.
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

const NOUNS: Record<string, string> = {
  github: "issue pull_request branch release workflow", postgres: "table query index view role",
  slack: "message channel thread reaction user", linear: "issue project cycle comment label",
  sentry: "event alert release issue project", notion: "page database block comment user",
  stripe: "customer invoice refund payout price", grafana: "dashboard panel alert folder query",
  kubernetes: "pod deployment service job secret", drive: "file folder permission revision comment",
  calendar: "event calendar invite room reminder", zendesk: "ticket macro user article tag",
  figma: "file frame comment component style", snowflake: "table warehouse stage task query",
  pagerduty: "incident schedule service note team", hubspot: "contact company deal note list",
  docs: "page section link image version", browser: "tab page cookie download screenshot",
  terraform: "plan run module state variable", mail: "message draft label thread filter",
};
const VERBS = { search: "Searches for one", get: "Returns one", create: "Creates one", update: "Changes one", delete: "Deletes one" };
export const SERVERS = Object.keys(NOUNS);
export const KEYS = ["support-agent", "code-review", "ci", "oncall-bot", "research", "sales-assistant", "ada-laptop", "nightly-sync"];
export const secretOf = (alias: string) => `sk-sample-${alias}-0123456789`;

const PROPERTIES = {
  query: { type: "string", description: "What to look for. Supports quoted phrases." },
  limit: { type: "integer", default: 20, description: "How many to return at most." },
  order: { type: "string", enum: ["newest", "oldest", "relevance"], default: "relevance" },
  archived: { type: "boolean", description: "Whether to include archived ones." },
  labels: { type: "array", items: { type: "string" } },
};

function toolsOf(server: string) {
  return Object.entries(VERBS).flatMap(([verb, does]) =>
    NOUNS[server].split(" ").map((noun) => ({
      name: `${verb}_${noun}`,
      description: `${does} ${noun.replace("_", " ")} in ${server}, and gives its id, its owner and when it was last changed.`,
      inputSchema: { type: "object", properties: PROPERTIES, required: ["query"] },
      annotations: { readOnlyHint: verb === "search" || verb === "get", destructiveHint: verb === "delete" },
    })),
  );
}

/** Serves each of `SERVERS` at `/NAME`, and refuses any other. It returns its own URL. */
export async function serveTools(): Promise<string> {
  const server = createServer(async (request, response) => {
    const name = request.url?.slice(1) ?? "";
    if (!SERVERS.includes(name)) return response.writeHead(401).end();
    if (request.method !== "POST") return response.writeHead(405).end();
    const { id, method, params } = (await json(request)) as { id?: number; method: string; params?: Record<string, unknown> };
    if (id === undefined) return response.writeHead(202).end();
    const results: Record<string, unknown> = {
      initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name, version: "1" } },
      "tools/list": { tools: toolsOf(name) },
      "tools/call": { content: [{ type: "text", text: "2 found\n\n#4821 Login fails after a password reset\n#4790 Login page is slow" }] },
    };
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify({ jsonrpc: "2.0", id, result: results[method] ?? {} }));
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export const COLUMNS = "seq,id,kind,status,started,ended,spend,error,tenant,key_hash,key_alias,server_id,server_name,tool,name,door,address,arguments";

/** Rows for `COLUMNS`, from `seq` on: 30 days of traffic that follows the working day, with one bad hour. */
export function* records(count: number, seq: bigint, ids: Record<string, string>) {
  let state = 1;
  const random = () => (state = (state * 48271) % 2147483647) / 2147483647;
  const skewed = <T>(all: T[]) => all[Math.floor(all.length * random() ** 3)];
  const [now, hour] = [Date.now(), 3_600_000];
  const minutes = Array.from({ length: 30 * 24 * 60 }, (_, at) => now - 720 * hour + at * 60_000);
  const weights = minutes.map((time) => (1.25 + Math.sin(((time / hour - 7) / 24) * 2 * Math.PI)) * (1 + 0.2 * Math.sin(time / 5e6)) * (2 - (now - time) / 720 / hour));
  const each = count / weights.reduce((sum, weight) => sum + weight);
  const hashes = new Map(KEYS.map((alias) => [alias, createHash("sha256").update(secretOf(alias)).digest("hex")]));
  const tools = new Map(SERVERS.map((server) => [server, toolsOf(server)]));
  let [due, made] = [0, 0];
  for (const [at, minute] of minutes.entries()) {
    due += weights[at] * each;
    for (const first = made; made < Math.round(due); made++) {
      const time = Math.floor(minute + (60_000 * (made - first)) / (due - first + 1));
      const [server, alias, luck] = [skewed(SERVERS), skewed(KEYS), random()];
      const tool = skewed(tools.get(server) ?? []).name;
      const isBad = server === "postgres" && Math.abs(now - 5 * hour - time) < 0.7 * hour;
      const status = luck < (isBad ? 0.6 : 0.006) ? "failure" : luck > 0.996 ? "denied" : "success";
      const error = { failure: "The request timed out after 30 s", denied: "The key is not granted this tool", success: null }[status];
      const micros = Math.round((isBad ? 4 : 1) * (25 + 9 * (SERVERS.indexOf(server) % 7)) * 1000 * Math.exp(3 * random() * random()));
      const id = Buffer.from(`${time.toString(16).padStart(12, "0")}70008${randomBytes(8).toString("hex").slice(1)}`, "hex");
      const outcome = [status, time * 1000, time * 1000 + micros, 0, error];
      const rest = [ids[server], server, tool, `${server}-${tool}`, "http", "10.0.4.17", `{"query":"order ${made % 9973}","limit":20}`];
      yield [seq + BigInt(made), id, "tool_call", ...outcome, "default", hashes.get(alias) ?? "", alias, ...rest];
    }
  }
}
