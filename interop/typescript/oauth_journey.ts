// Two people sign in to the console at their provider, and each connects an account at a vendor.
// Arguments: the gateway's URL, Python, and the script that calls a tool as somebody.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { promisify } from "node:util";

import { Visitor, launch } from "./browser.ts";

const [url, python, script] = process.argv.slice(2);

async function whoami(login: string): Promise<string> {
  const { stdout } = await promisify(execFile)(python, [script, `${url}/mcp`, "legacy", login, "notes-whoami"]);
  return (JSON.parse(stdout) as { content: { text: string }[] }).content[0].text;
}

async function allow(visitor: Visitor, login: string): Promise<void> {
  await visitor.page.getByLabel("Login").fill(login);
  await visitor.press("Allow");
}

const browser = await launch();
try {
  const link = /http\S+\/ui\/connect\S+/.exec(await whoami("bob"))?.[0];
  assert.ok(link, "a caller who has not connected gets a link");

  const ann = await Visitor.open(browser, url);
  await ann.page.goto(`${url}/ui`);
  await ann.follow("Sign in with localhost");
  await allow(ann, "ann");
  await ann.sees(/ann@example\.com\s*Admin/, "body");
  await ann.page.goto(link);
  await ann.sees("the person for whom this link was made");

  const bob = await Visitor.open(browser, url);
  await bob.page.goto(link);
  await bob.follow("Sign in with localhost");
  await allow(bob, "bob");
  await bob.sees(/bob@example\.com\s*User/, "body");
  await bob.press("Connect");
  await allow(bob, "bob-at-the-vendor");
  await bob.sees("is connected", "body");
  assert.equal(await whoami("bob"), "bob-at-the-vendor");
  assert.match(await whoami("ann"), /not connected/);

  await ann.go("Servers");
  await ann.follow("notes");
  await ann.follow("Connect");
  await ann.press("Connect");
  await allow(ann, "ann-at-the-vendor");
  await ann.sees("user:bob");
  assert.equal(await whoami("ann"), "ann-at-the-vendor");

  await bob.press("Disconnect");
  await bob.sees("is disconnected", "body");
  assert.match(await whoami("bob"), /not connected/);

  const expected = /^fetched http:\/\/localhost:|status of 403/;
  assert.deepEqual([...ann.takeFaults(), ...bob.takeFaults()].filter((fault) => !expected.test(fault)), []);
} finally {
  await browser.close();
}
