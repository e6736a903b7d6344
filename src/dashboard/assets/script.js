// Every page works without this. It adds refreshing, the viewer's time zone and a few keys.
"use strict";

const REFRESH_MS = 2000;
const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// A browser may refuse storage, and the choice then lasts for this page.
const choices = {};
function choice(name, value) {
  try {
    if (value !== undefined) localStorage.setItem(`chime-${name}`, (choices[name] = value));
    return localStorage.getItem(`chime-${name}`) === "true";
  } catch {
    return (choices[name] = value ?? choices[name]) === true;
  }
}

const ownZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const zone = () => (choice("utc") ? "UTC" : ownZone);

// Swedish is the locale whose dates are ISO 8601's.
function formatIn(timeZone) {
  const format = new Intl.DateTimeFormat("sv-SE", { timeZone, dateStyle: "short", timeStyle: "medium" });
  return (text) => format.format(new Date(text));
}

function showTimes(root) {
  const [shown, own, utc] = [zone(), ownZone, "UTC"].map(formatIn);
  for (const time of all("time", root)) {
    time.title = `${own(time.dateTime)} ${ownZone}\n${utc(time.dateTime)} UTC`;
    if (!time.classList.contains("relative")) time.textContent = shown(time.dateTime);
  }
  for (const column of all("[data-at]", root)) {
    const title = column.firstChild;
    column.dataset.label ??= title.textContent;
    title.textContent = `${column.dataset.label} at ${shown(column.dataset.at)}`;
  }
  one("#zone").textContent = zone();
}

const ticks = () => all("input[name=job][type=checkbox]");

function showSelection() {
  const [bulk, page] = [one("#bulk"), one("#page-tick")];
  if (!bulk) return;
  const [count, isAll] = [ticks().filter((tick) => tick.checked).length, bulk.elements.all.checked];
  one("#selected").textContent = count && !isAll ? `${count} selected` : "";
  for (const button of all("button", bulk)) button.disabled = !count && !isAll;
  if (!page) return;
  page.hidden = false;
  page.checked = count === ticks().length;
  page.indeterminate = count > 0 && !page.checked;
}

// What tells a link or a button from the others, before and after a refresh.
const identity = (it) =>
  [it.id, it.getAttribute("href"), it.value, ...all("input", it.closest("form.inline") ?? it).map((it) => it.value)].join();

function update(old, fresh) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(old, true)) return;
  if (old.innerHTML === fresh.innerHTML) return;
  const focused = old.contains(document.activeElement) && identity(document.activeElement);
  const scrolls = all(".scroll", old).map((it) => it.scrollLeft);
  if (one("input:checked", old)) {
    // While some are ticked, rows change but none comes, goes or moves.
    const rows = new Map(all("tr[data-id]", fresh).map((row) => [row.dataset.id, row]));
    for (const row of all("tr[data-id]", old)) {
      const cells = rows.get(row.dataset.id)?.cells;
      row.classList.toggle("gone", !cells);
      if (cells) row.replaceChildren(row.cells[0], ...[...cells].slice(1));
    }
  } else {
    old.replaceChildren(...fresh.childNodes);
  }
  showSelection();
  all(".scroll", old).forEach((it, index) => (it.scrollLeft = scrolls[index] ?? 0));
  if (focused) all("a, button, input", old).find((it) => identity(it) === focused)?.focus({ preventScroll: true });
}

// Replacing a button between a press and its release would swallow the click.
let isPressed = false;
for (const name of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(name, () => (isPressed = name === "pointerdown"));
}

async function refresh() {
  let problem = "";
  try {
    const response = await fetch(location.href, { headers: { "chime-refresh": "1" }, signal: AbortSignal.timeout(15000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok || !one("#main", page)) {
      problem = one("#trouble h1", page)?.textContent ?? `The server answered ${response.status}`;
    } else if (one("#trouble")) {
      location.reload();
    } else if (!isPressed) {
      showTimes(page);
      for (const old of all("[data-live]")) {
        const fresh = page.getElementById(old.id);
        if (fresh) update(old, fresh);
      }
    }
  } catch {
    problem = "The server is not answering";
  }
  const stale = one("#stale");
  stale.hidden = !problem || !!one("#trouble");
  const text = problem && `${problem}. What you see may be out of date.`;
  if (stale.textContent !== text) stale.textContent = text;
}

async function keepFresh() {
  if (!document.hidden && !choice("still")) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

function showLive() {
  const live = one("#live");
  live.hidden = false;
  live.textContent = choice("still") ? "Frozen" : "Live";
  live.title = choice("still") ? "Refresh by itself again" : "Stop refreshing";
  live.setAttribute("aria-pressed", !choice("still"));
}

function switchZone() {
  choice("utc", !choice("utc"));
  showTimes(document);
}

addEventListener("change", ({ target }) => {
  if (target.id === "page-tick") for (const tick of ticks()) tick.checked = target.checked;
  showSelection();
});

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("textarea, select, input:not([type=checkbox])")) return;
  const rows = all("tbody tr").filter((row) => one("a", row));
  const at = rows.indexOf(target.closest("tr"));
  if (key === "/" && one("input[type=search]")) one("input[type=search]").focus();
  else if (key === "j" || key === "k") rows[Math.max(0, at + (key === "j" ? 1 : -1))]?.querySelector("a").focus();
  else if (key === "x") rows[at]?.querySelector("input[type=checkbox]")?.click();
  else if (key === "u") switchZone();
  else if (/^[1-9]$/.test(key)) all(".side nav a")[key - 1]?.click();
  else return;
  event.preventDefault();
});

// The cookie has the link's token now, and an address that is copied from here should not.
if ("hasToken" in document.body.dataset) {
  const address = new URL(location);
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

one("#zone").hidden = false;
one("#zone").addEventListener("click", switchZone);
for (const input of all("input[name=zone]")) input.value ||= zone();
showTimes(document);
showSelection();
addEventListener("pageshow", showSelection);
if ("refreshes" in document.body.dataset) {
  one("#live").addEventListener("click", () => {
    choice("still", !choice("still"));
    showLive();
  });
  showLive();
  setTimeout(keepFresh, REFRESH_MS);
}
