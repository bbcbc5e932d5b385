// Photographs and times every page of the console, empty and full: BINARY FOLDER [DATABASE_URL].
// With a database, `psql` must be on the path.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { DatabaseSync } from "node:sqlite";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";

import { Visitor, api, launch } from "./browser.ts";
import { COLUMNS, KEYS, SERVERS, records, secretOf, serveTools } from "./console_sample.ts";

const [binary, out, database] = process.argv.slice(2);
const MASTER = "sk-tour-master-0123456789abcdef";
const RECORDS = 1_000_000;
const LOOKS = [
  { name: "light", colorScheme: "light", width: 1360, height: 860 },
  { name: "dark", colorScheme: "dark", width: 1360, height: 860 },
  { name: "phone", colorScheme: "light", width: 390, height: 800 },
] as const;

const folder = fs.mkdtempSync(path.join(os.tmpdir(), "toolyard-tour-"));
const [config, data] = [path.join(folder, "toolyard.json"), path.join(folder, "data")];
let url = "";

async function start() {
  fs.rmSync(path.join(data, "gateway.json"), { force: true });
  const flags = ["--config", config, "--data-dir", data, "--listen", "127.0.0.1:0", ...(database ? ["--database-url", database] : [])];
  const env = { PATH: process.env.PATH, TOOLYARD_MASTER_KEY: MASTER, TOOLYARD_OSV_ENABLED: "false" };
  const child = spawn(binary, ["serve", ...flags], { env, stdio: "ignore" });
  while (!fs.existsSync(path.join(data, "gateway.json"))) {
    assert.equal(child.exitCode, null, "the gateway did not start");
    await sleep(100);
  }
  url = JSON.parse(fs.readFileSync(path.join(data, "gateway.json"), "utf8")).url;
  return child;
}

async function post(route: string, body: unknown, key = MASTER) {
  const [status, reply] = await api(url + route, key, body);
  assert.ok(status < 300, `${route}: ${JSON.stringify(reply)}`);
  return reply as Record<string, string>;
}

/** Writes the records straight into the database of a gateway that is stopped. */
async function fill(ids: Record<string, string>) {
  const next = "SELECT number * 1099511627776 + issued + 1 AS seq FROM ledgers WHERE tenant = 'default'";
  const issue = `UPDATE ledgers SET issued = issued + ${RECORDS} WHERE tenant = 'default'`;
  if (!database) {
    const file = new DatabaseSync(path.join(data, "toolyard.db"));
    const insert = file.prepare(`INSERT INTO records (${COLUMNS}) VALUES (${COLUMNS.replace(/\w+/g, "?")})`);
    file.exec("BEGIN");
    for (const row of records(RECORDS, BigInt(String(file.prepare(next).get()?.seq)), ids)) insert.run(...row);
    file.exec(`${issue}; COMMIT`);
    return file.close();
  }
  const flags = (sql: string) => [database, "-qAt", "-c", "SET search_path = toolyard", "-c", sql];
  const cell = (value: unknown) => (value === null ? "\\N" : value instanceof Buffer ? `\\\\x${value.toString("hex")}` : value);
  const rows = records(RECORDS, BigInt(execFileSync("psql", flags(next), { encoding: "utf8" })), ids);
  const copy = spawn("psql", flags(`COPY records (${COLUMNS}) FROM STDIN`), { stdio: ["pipe", "ignore", "inherit"] });
  Readable.from(rows).map((row: unknown[]) => `${row.map(cell).join("\t")}\n`).pipe(copy.stdin);
  assert.deepEqual(await once(copy, "exit"), [0, null]);
  execFileSync("psql", flags(`${issue}; ANALYZE records`));
}

/** By the name of its picture, a page and what to do there first. */
type Stops = Record<string, [string, ((visitor: Visitor, look: string) => Promise<void>)?]>;

async function tour(state: string, stops: Stops) {
  const browser = await launch();
  try {
    for (const { name: look, colorScheme, ...viewport } of LOOKS) {
      const visitor = await Visitor.open(browser, url, { colorScheme, viewport });
      await visitor.signIn(MASTER);
      for (const [name, [link, act]] of Object.entries(stops)) {
        await visitor.page.goto(`${url}/ui/${link}`);
        await act?.(visitor, look);
        await visitor.page.screenshot({ path: path.join(out, `${state}-${name}-${look}.png`), fullPage: name === "overview" });
        const overflow = await visitor.page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
        if (overflow > 0) console.log(`${state} ${name} ${look}: ${overflow} px too wide`);
        if (name !== "missing") visitor.assertNoFaults();
        visitor.takeFaults();
      }
      await visitor.page.close();
    }
  } finally {
    await browser.close();
  }
}

/** Fetches a page as the master key. It gives the HTML, and how many milliseconds that took. */
async function fetcher() {
  const signedIn = await fetch(`${url}/ui/sign-in`, { method: "POST", body: new URLSearchParams({ key: MASTER }), redirect: "manual" });
  const cookie = signedIn.headers.getSetCookie()[0].split(";")[0];
  return async (link: string): Promise<[string, number]> => {
    const started = performance.now();
    const html = await (await fetch(`${url}/ui/${link}`, { headers: { cookie } })).text();
    return [html, performance.now() - started];
  };
}

/** Adds servers, teams, keys and tenants, and returns the servers' ids. */
async function furnish(tools: string) {
  const indexer = "console.error('reading /srv/index\\nError: ENOENT: no such file or directory, open /srv/index/meta.json'); process.exit(1)";
  fs.writeFileSync(config, JSON.stringify({ mcp_servers: { indexer: { command: "node", args: ["-e", indexer] } } }));
  await post("/v1/reload", {});
  const ids: Record<string, string> = {};
  for (const name of [...SERVERS, "jira"]) {
    const body = { server_name: name, transport: "http", url: `${tools}/${name}`, require_approval: ["delete_*"], description: `Our ${name} workspace` };
    ids[name] = (await post("/v1/mcp/server", { ...body, static_headers: { Authorization: "Bearer sample-token-0123456789" } })).server_id;
  }
  for (const team of ["platform", "support"]) {
    await post("/team/new", { team_id: team, team_alias: team, max_budget: 500, object_permission: { mcp_servers: SERVERS.slice(0, 14) } });
  }
  for (const [at, alias] of KEYS.entries()) {
    const grant = { mcp_servers: SERVERS.slice(1, at + 2), mcp_tool_permissions: { github: ["search_issue", "get_issue", "delete_branch"] } };
    const more = [{ team_id: "support" }, { team_id: "platform", rpm_limit: 600 }, { duration: "3d" }, {}, { blocked: true }, { user_id: "ada" }][at];
    await post("/key/generate", { key: secretOf(alias), key_alias: alias, object_permission: grant, ...more });
  }
  for (const name of ["acme", "globex"]) await post("/v1/tenants", { name });
  return ids;
}

/** Starts a family of runs and a call that waits, and returns the first run's id. */
async function keepBusy() {
  const call = (key: string, name: string) =>
    api(`${url}/mcp-rest/tools/call`, key, { server_id: "github", name, arguments: { query: "release/2.4", labels: ["stale"] } });
  const run = (key: string) => post("/v1/runs", { driver: "external" }, key);
  const [first, other] = [await run(secretOf(KEYS[0])), await run(secretOf(KEYS[1]))];
  const children = [await run(first.token), await run(first.token)];
  await run(children[0].token);
  for (const { token } of [first, first, other, ...children]) await call(token, "search_issue");
  await call(first.token, "create_release");
  await post(`/v1/runs/${other.run_id}/stop`, {});
  call(first.token, "delete_branch").catch(() => undefined);
  return first.run_id;
}

fs.mkdirSync(out, { recursive: true });
fs.writeFileSync(config, "{}");
let gateway = await start();
try {
  const lists = ["overview", "servers", "tools", "keys", "teams", "tenants", "explain", "activity", "runs", "approvals"];
  const plain = (links: string[]): Stops => Object.fromEntries(links.map((link) => [link.replace(/\W+/g, "-"), [link]]));
  await tour("empty", { ...plain([...lists, "sign-in", "server-add", "server-add?paste=1", "key"]), missing: ["server?id=gone"] });

  const tools = await serveTools();
  const ids = await furnish(tools);
  gateway.kill();
  await once(gateway, "exit");
  await fill(ids);
  gateway = await start();
  const get = await fetcher();
  while ((await get("overview"))[0].includes("still being counted")) await sleep(2000);
  const run = await keepBusy();

  const [, { data: denied }] = await api(`${url}/v1/audit?status=denied&limit=1&count=false`, MASTER);
  const [record] = denied as Record<string, string>[];
  const [tool, searches] = ["tool?server=github&name=search_issue", ["activity?status=failure", "activity?key=nobody"]];
  const stops: Stops = {
    ...plain([...lists, "overview?window=1h", "overview?window=7d", "overview?window=30d", "server?id=github", "server?id=indexer"]),
    ...plain([...searches, "server-edit?id=github", "pins?id=github", "tools?q=issue&key=ci", "team?id=platform", "tenant?name=acme"]),
    earlier: [`activity?until=${new Date(Date.now() - 10 * 86_400_000).toISOString().slice(0, 16)}`],
    key: [`key?id=${record.key}`],
    record: [`record?id=${record.id}`],
    run: [`run?id=${run}`],
    explained: ["explain?key=ci&tool=github-create_release"],
    tool: [tool, async (visitor) => {
      await visitor.page.getByLabel(/^query/).fill("login");
      await visitor.press("Call");
      await visitor.sees("2 found", "#answer");
    }],
    tested: ["server-add?paste=1", async (visitor) => {
      const mcpServers = { wiki: { url: `${tools}/docs` }, crm: { url: `${tools}/crm` } };
      await visitor.page.getByLabel(/^Snippet/).fill(JSON.stringify({ mcpServers }, null, 2));
      await visitor.press("Test connection");
      await visitor.sees("Connected", "#tests");
    }],
    issued: ["key", async (visitor, look) => {
      await visitor.page.getByLabel("Name", { exact: true }).fill(`new-agent-${look}`);
      await visitor.press("Create key");
      await visitor.sees("is ready");
    }],
  };
  console.log("| Page | Median of 9, ms |\n| --- | ---: |");
  for (const link of new Set(Object.values(stops).map(([link]) => link))) {
    const times = [];
    for (let round = 0; round < 9; round++) times.push((await get(link))[1]);
    console.log(`| \`${link.slice(0, 40)}\` | ${times.sort((a, b) => a - b)[4].toFixed(0)} |`);
  }
  await tour("full", stops);
} finally {
  if (gateway.kill()) await once(gateway, "exit");
  fs.rmSync(folder, { recursive: true });
}
