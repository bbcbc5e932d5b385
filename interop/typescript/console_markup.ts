// Markup stays text on every page: URL MASTER_KEY MARKUP. The gateway has markup_server.ts, under a name that is
// "server" and the markup, with an approval for every tool.
import assert from "node:assert/strict";

import { Visitor, launch } from "./browser.ts";

const [url, master, markup] = process.argv.slice(2);
const browser = await launch();
try {
  const [visitor, approver] = [await Visitor.open(browser, url), await Visitor.open(browser, url)];
  const { page } = visitor;

  /** Each of `labels` is shown with the markup after it, and no element has come of it. */
  async function isText(who: Visitor, ...labels: string[]) {
    for (const label of labels) await who.sees(`${label} ${markup}`);
    assert.equal(await who.page.locator("[data-planted], script:not([src])").count(), 0, who.page.url());
    who.assertNoFaults();
  }

  await visitor.signIn(master);
  await visitor.go("Servers");
  await isText(visitor, "server");
  await visitor.follow(`server ${markup}`);
  await isText(visitor, "server", "stderr", "description");

  await visitor.go("Teams");
  await visitor.follow("New team");
  await page.getByLabel("Name", { exact: true }).fill(`team ${markup}`);
  await page.getByLabel("Which servers").selectOption("all");
  await visitor.press("Create team");
  await isText(visitor, "team", "server");
  await visitor.follow("Its keys");
  await visitor.follow("New key");
  await page.getByLabel("Name", { exact: true }).fill(`key ${markup}`);
  await visitor.sees("1 tool on 1 server", "#preview");
  await visitor.press("Create key");
  await isText(visitor, "key");
  await visitor.go("Keys");
  await isText(visitor, "key", "team");

  await visitor.go("Tools");
  await isText(visitor, "server", "description");
  await visitor.follow("shout");
  await isText(visitor, "description", "property", "help");
  await page.getByLabel(/^property/).fill(`argument ${markup}`);
  await page.getByLabel("Act as a key").fill(`key ${markup}`);
  await visitor.press("Call");

  await approver.signIn(master);
  await approver.go("Approvals");
  await approver.sees(JSON.stringify(`argument ${markup}`));
  await isText(approver, "server", "key");
  await approver.press("Always allow");
  await approver.sees("Always allowed");
  await isText(approver, "server", "key");
  await isText(visitor, "result argument");

  await visitor.go("Activity");
  await isText(visitor, "server", "key", "result argument");
  await visitor.follow("shout");
  await visitor.sees(JSON.stringify(`argument ${markup}`));
  await isText(visitor, "server", "key", "result argument");
  await visitor.follow("Would it work now?");
  await visitor.sees("Yes");
  await isText(visitor);
  await visitor.go("Overview");
  await isText(visitor, "server", "key");

  // What a link puts into a page.
  const planted = encodeURIComponent(markup);
  for (const query of ["servers?q", "tools?q", "keys?q", "tenants?q", "activity?tool", "activity?run", "explain?tool", "sign-in?next"]) {
    await page.goto(`${url}/ui/${query}=${planted}`);
    await isText(visitor);
  }
} finally {
  await browser.close();
}
