// What makes the console's pages live. Every page and form also works without it.
// It writes no markup of its own: it sets text, and moves in elements that the gateway has written.

const REFRESH_EVERY = 3000;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// ---- Times, in the browser's zone

const format = (options) => new Intl.DateTimeFormat("en-US", { hourCycle: "h23", ...options }).format;
const day = format({ month: "short", day: "numeric" });
const clock = format({ hour: "2-digit", minute: "2-digit" });
const second = format({ hour: "2-digit", minute: "2-digit", second: "2-digit" });
const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
const STYLES = {
  day,
  clock,
  slot: (at) => `${day(at)} ${clock(at)}`,
  exact: (at) => (at.toDateString() === new Date().toDateString() ? second(at) : `${day(at)} ${second(at)}`),
  ago(at) {
    const seconds = (Date.now() - at) / 1000;
    const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
    const amount = `${(seconds > 0 ? Math.floor : Math.round)(Math.abs(seconds) / length)} ${unit}`;
    return !unit ? "now" : seconds > 0 ? `${amount} ago` : `in ${amount}`;
  },
};

function writeTimes() {
  for (const time of all("time[data-style]")) {
    const at = new Date(time.dateTime);
    const text = STYLES[time.dataset.style](at);
    if (time.textContent !== text) time.textContent = text;
    time.title ||= at.toString();
  }
}

// ---- Parts of a page that are fetched again

/** Each part as the gateway last wrote it, by id. */
const written = new Map(all("[data-live]").map((part) => [part.id, part.innerHTML]));

/** A page from the gateway. If the session has ended, the browser goes to sign in instead. */
async function load(url, options) {
  const response = await fetch(url, { headers: { "x-toolyard-refresh": "1" }, ...options });
  if (new URL(response.url).pathname.endsWith("/sign-in")) location.reload();
  return { ok: response.ok, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

function replace(part, fresh) {
  written.set(part.id, fresh.innerHTML);
  const scrolled = all("pre", part).map((pre) => pre.scrollTop);
  part.replaceChildren(...fresh.childNodes);
  all("pre", part).forEach((pre, at) => (pre.scrollTop = scrolled[at] ?? 0));
}

/** Adds what is new and dims what is gone, so that no button moves under the pointer. */
function append(part, fresh) {
  if (!part.querySelector(":scope > [id]")) return replace(part, fresh);
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const gone of [...part.children].filter((child) => !ids.has(child.id))) {
    gone.classList.add("gone");
    gone.inert = true;
  }
  part.append(...[...fresh.children].filter((child) => child.id && !document.getElementById(child.id)));
}

function isInUse(part) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(part, true);
  const holdsStill = part.dataset.live === "still" && part.matches(":hover");
  return isSelected || holdsStill || part.querySelector(":focus-visible");
}

async function refresh() {
  const address = location.href;
  const { ok, page } = await load(address).catch(() => ({}));
  document.getElementById("stale").hidden = Boolean(ok);
  if (!ok || address !== location.href) return;
  for (const part of all("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (!fresh || fresh.innerHTML === written.get(part.id)) continue;
    if (part.dataset.live === "append") append(part, fresh);
    else if (!isInUse(part)) replace(part, fresh);
  }
}

async function keepFresh() {
  for (;;) {
    await new Promise((resume) => setTimeout(resume, REFRESH_EVERY));
    if (document.hidden) continue;
    // A part marked `along` is not worth a request of its own.
    if (document.querySelector('[data-live]:not([data-live="along"])')) await refresh();
    writeTimes();
  }
}

// ---- Forms whose answer replaces one part of the page

/** The latest request for each part. An earlier one's answer would be out of date. */
const pending = new Map();

async function sendInto(id, form, button) {
  const part = document.getElementById(id);
  const fields = new URLSearchParams(new FormData(form, button));
  // A field may be called `action` or `method`, and would then hide the form's own.
  const action = button?.getAttribute("formaction") ?? form.getAttribute("action");
  const isSearch = form.getAttribute("method") !== "post";
  const url = isSearch ? `${action}?${new URLSearchParams([...fields].filter(([, value]) => value))}` : action;
  const request = new AbortController();
  pending.get(id)?.abort();
  pending.set(id, request);
  if (isSearch) history.replaceState(null, "", url);
  part.ariaBusy = "true";
  const options = isSearch ? {} : { method: "POST", body: fields };
  const { page } = await load(url, { ...options, signal: request.signal }).catch(() => ({}));
  if (request.signal.aborted) return;
  pending.delete(id);
  part.ariaBusy = null;
  const fresh = page?.getElementById(id);
  if (fresh) {
    replace(part, fresh);
  } else {
    const text = page?.querySelector("[role=alert]")?.textContent ?? "The gateway did not answer.";
    part.replaceChildren(Object.assign(document.createElement("p"), { className: "notice bad", textContent: text }));
  }
  writeTimes();
}

addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  const question = button?.dataset.confirm ?? form.dataset.confirm;
  const into = button?.dataset.into ?? form.dataset.into;
  // A second click must not call a tool, or make a key, twice.
  if (button?.ariaBusy || (question && !confirm(question))) return event.preventDefault();
  if (button) button.ariaBusy = "true";
  if (!into) return;
  event.preventDefault();
  const waiting = document.getElementById(into).querySelector("[data-waiting]");
  if (waiting) waiting.textContent = waiting.dataset.waiting;
  await sendInto(into, form, button);
  if (button) button.ariaBusy = null;
  if (button) document.getElementById(into).scrollIntoView({ block: "nearest" });
});
addEventListener("pageshow", () => all("button[aria-busy]").forEach((button) => (button.ariaBusy = null)));

let typing;
addEventListener("input", ({ target: { form } }) => {
  const button = form?.querySelector("[data-on-input]");
  if (!button) return;
  clearTimeout(typing);
  typing = setTimeout(() => sendInto(button.dataset.into, form, button), 200);
});

// ---- Small things

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(source);
  // The clipboard is only there under TLS or on this machine.
  if (navigator.clipboard) await navigator.clipboard.writeText(source.textContent);
  else document.execCommand("copy");
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.theme || system) === "dark" ? "light" : "dark";
  root.theme = theme === system ? "" : theme;
  document.cookie = `toolyard_theme=${root.theme}; Max-Age=31536000; SameSite=Lax`;
}

addEventListener("click", ({ target }) => {
  if (target.closest("[data-copy]")) copy(target);
  if (target.closest("[data-theme-switch]")) switchTheme();
  if (target.closest("[data-back]")) history.back();
  if (!target.closest("a, button") && getSelection().isCollapsed) target.closest("tr")?.querySelector("a.row")?.click();
});

addEventListener("pointerover", ({ target }) => {
  all(".chart output").forEach((output) => (output.textContent = ""));
  const { at, reading } = target.dataset ?? {};
  if (reading) target.closest(".chart").querySelector("output").textContent = `${STYLES.slot(new Date(at))} · ${reading}`;
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});

// Reloading the page that shows a new secret must not send its form again.
const address = document.querySelector("[data-address]")?.dataset.address;
if (address) history.replaceState(null, "", address);
all("[data-on-input]").forEach((button) => (button.hidden = true));
const current = document.querySelector(".side [aria-current]");
if (current) current.parentElement.scrollLeft = current.offsetLeft - innerWidth / 3;
writeTimes();
keepFresh();
