// An operator's first visit, in Chromium: URL MASTER_KEY. The gateway has no servers, and lets `node` be registered.
import assert from "node:assert/strict";
import path from "node:path";

import { Visitor, api, launch } from "./browser.ts";

const [url, master] = process.argv.slice(2);
const script = (name: string) => path.resolve(`node_modules/@modelcontextprotocol/server-${name}/dist/index.js`);
const browser = await launch();
try {
  const visitor = await Visitor.open(browser, url);
  const { page } = visitor;
  await visitor.signIn(master);
  assert.equal(await page.evaluate(() => document.cookie), "", "a script can read the session");

  // The empty overview leads to the form, whose test saves nothing.
  await visitor.follow("Add a server");
  await page.getByLabel(/^Name/).fill("everything");
  await page.getByLabel("Transport").selectOption("stdio");
  await page.getByLabel(/^Command/).fill("node");
  await page.getByLabel(/^Arguments/).fill(script("everything"));
  await page.getByLabel("Tools that need an approval").fill("get-sum");
  await visitor.press("Test connection");
  await visitor.sees(/Connected, and found \d+ tools/, "#tests");
  assert.deepEqual((await api(`${url}/v1/status`, master))[1].servers, []);
  await visitor.press("Test and add");
  await visitor.sees("connected", "#state");
  await visitor.sees("get-sum", "#server");

  await visitor.go("Servers");
  await visitor.follow("Add a server");
  await visitor.follow("Paste a snippet");
  const entry = JSON.stringify({ command: "node", args: [script("filesystem"), process.cwd()] });
  await page.getByLabel(/^Snippet/).fill(`// From its README\n{"mcpServers": {"my-files": ${entry},}}`);
  await visitor.press("Test and add");
  await visitor.sees("my_files", "#servers");

  // The preview follows the grant, and the key then has exactly that.
  await visitor.go("Keys");
  await visitor.follow("New key");
  await page.getByLabel("Name", { exact: true }).fill("agent");
  await page.getByLabel("Access to everything").selectOption("some");
  await page.getByLabel("echo", { exact: true }).check();
  await page.getByLabel("get-sum", { exact: true }).check();
  await visitor.sees("2 tools on 1 server", "#preview");
  await visitor.press("Create key");
  const secret = await page.locator("#secret").innerText();
  for (const client of ["Claude Code", "Cursor", "VS Code", "Codex", "Hermes"]) {
    await page.locator(".tabs > label", { hasText: client }).click();
    const snippet = await page.locator("pre:visible").innerText();
    assert.ok(snippet.includes(secret) && snippet.includes(`${url}/mcp`), snippet);
  }
  await page.waitForURL("**/key?id=*");
  await page.reload();
  assert.ok(!(await page.content()).includes(secret), "the secret was shown twice");
  const offered = (await api(`${url}/v1/mcp/tools`, secret))[1].tools as { name: string }[];
  assert.deepEqual(offered.map((tool) => tool.name).sort(), ["everything-echo", "everything-get-sum"]);

  // A call as that key, and its record.
  await visitor.go("Tools");
  await page.keyboard.press("/");
  await page.keyboard.type("echo");
  await visitor.sees(/^\s*1 tool\s*$/, "#tools footer");
  await visitor.follow("echo");
  await page.getByLabel(/^message/).fill("from the console");
  await page.getByLabel("Act as a key").fill("agent");
  await visitor.press("Call");
  await visitor.sees("Echo: from the console", "#answer");
  await visitor.go("Activity");
  await visitor.follow("echo");
  await visitor.sees('"message": "from the console"');
  await visitor.sees(/Key\s*agent\s*Really sent by\s*master key/, ".facts");

  // Why the key cannot see another tool.
  await page.goto(`${url}/ui/tools?q=get-env&key=agent`);
  await visitor.follow("Why?");
  await visitor.sees("No, the call would be refused");

  // The agent's call waits, and appears in the open inbox without a reload.
  await visitor.go("Approvals");
  await visitor.sees("Nothing is waiting");
  const sum = { server_id: "everything", name: "get-sum", arguments: { a: 2, b: 40 } };
  const waiting = api(`${url}/mcp-rest/tools/call`, secret, sum);
  await visitor.sees('"b": 40', "#inbox");
  await visitor.press("Approve");
  assert.match(JSON.stringify(await waiting), /^\[200,.*42/);
  await visitor.sees("The call is approved");

  await visitor.go("Overview");
  await visitor.sees(/Calls\s*2/, ".figures");
  await page.locator(".chart rect[data-reading^='2 calls'], .chart rect[data-reading^='1 calls']").first().hover();
  await visitor.sees("calls", ".chart output");
  await visitor.press("Light or dark");
  await page.reload();
  assert.equal(await page.locator("html").getAttribute("data-theme"), "dark");

  await visitor.go("Keys");
  await visitor.follow("agent");
  await visitor.press("Revoke");
  await visitor.sees("is revoked");
  assert.equal((await api(`${url}/v1/mcp/tools`, secret))[0], 401);

  await visitor.press("Sign out");
  await page.waitForURL("**/ui/sign-in");
  await page.goto(`${url}/ui/keys`);
  await page.waitForURL("**/ui/sign-in?next=keys");
  visitor.assertNoFaults();
} finally {
  await browser.close();
}
