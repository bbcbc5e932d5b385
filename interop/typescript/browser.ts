// Chromium on the console, with a note of everything that a page must never do.
import assert from "node:assert/strict";

import { type Browser, type BrowserContextOptions, type Page, chromium } from "playwright-core";

/** Generous, for a busy machine. Only a hang should reach it. */
const PATIENCE = 120_000;

/** The machine's own Chromium, which `CHROMIUM` names. It can resolve no host but this one. */
export function launch(): Promise<Browser> {
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"];
  return chromium.launch({ executablePath: process.env.CHROMIUM, args, timeout: PATIENCE });
}

export class Visitor {
  readonly page: Page;
  readonly url: string;
  /** Console errors, script errors, dialogs that no form asked for, and requests to other origins. */
  private faults: string[] = [];

  private constructor(page: Page, url: string) {
    this.page = page;
    this.url = url;
  }

  /** A fresh profile, for the gateway at `url`. It says yes whenever a form asks. */
  static async open(browser: Browser, url: string, options: BrowserContextOptions = {}): Promise<Visitor> {
    const page = await (await browser.newContext(options)).newPage();
    const visitor = new Visitor(page, url);
    page.setDefaultTimeout(PATIENCE);
    page.on("console", (message) => message.type() === "error" && visitor.faults.push(message.text()));
    page.on("pageerror", (error) => visitor.faults.push(error.message));
    page.on("request", (request) => request.url().startsWith(`${url}/`) || visitor.faults.push(`fetched ${request.url()}`));
    page.on("dialog", (dialog) => {
      if (dialog.type() !== "confirm") visitor.faults.push(`a dialog said ${dialog.message()}`);
      return dialog.accept();
    });
    return visitor;
  }

  async signIn(key: string): Promise<void> {
    await this.page.goto(`${this.url}/ui`);
    await this.page.getByLabel("Key").fill(key);
    await this.page.keyboard.press("Enter");
    await this.page.waitForURL("**/ui/overview");
  }

  /** Follows an entry of the menu. */
  async go(label: string): Promise<void> {
    await this.page.getByRole("navigation", { name: "Pages" }).getByRole("link", { name: label }).click();
    await this.page.getByRole("heading", { level: 1, name: label, exact: true }).waitFor();
  }

  press(name: string): Promise<void> {
    return this.page.getByRole("button", { name, exact: true }).click();
  }

  follow(name: string): Promise<void> {
    return this.page.getByRole("main").getByRole("link", { name }).first().click();
  }

  /** Waits until `text` is shown, within the element that `selector` finds. */
  sees(text: string | RegExp, selector = "main"): Promise<void> {
    return this.page.locator(selector).filter({ hasText: text }).first().waitFor();
  }

  /** Gives the faults so far, and forgets them. */
  takeFaults(): string[] {
    return this.faults.splice(0);
  }

  assertNoFaults(): void {
    assert.deepEqual(this.takeFaults(), []);
  }
}

/** A request to the gateway's API. It returns the status and the JSON. */
export async function api(url: string, key: string, body?: unknown): Promise<[number, Record<string, unknown>]> {
  const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
  const response = await fetch(url, body === undefined ? { headers } : { method: "POST", headers, body: JSON.stringify(body) });
  return [response.status, (await response.json()) as Record<string, unknown>];
}
