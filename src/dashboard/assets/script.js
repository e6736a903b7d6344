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

// A refresh changes the page in place, so the focus, the ticks and the selection stay. Nodes are matched
// by their ids, or else in order. One that is in use stays even if the server has dropped it.
const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.id || ""}`;

function morph(old, fresh, inUse) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    const isHeld = old.nodeValue !== fresh.nodeValue && !getSelection().isCollapsed && getSelection().containsNode(old, true);
    if (isHeld) old.parentElement.classList.add("held");
    else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh) || old.id === "page-tick") return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const spare = new Map();
  for (const child of old.childNodes) (spare.get(keyOf(child)) ?? spare.set(keyOf(child), []).get(keyOf(child))).push(child);
  const wanted = [...fresh.childNodes].map((child) => {
    const match = spare.get(keyOf(child))?.shift();
    if (match) morph(match, child, inUse);
    return match ?? child;
  });
  const isUsed = (node) => inUse.some((it) => node.contains(it));
  for (const [index, child] of [...old.childNodes].entries()) {
    if (wanted.includes(child) || !child.dataset?.id || !isUsed(child)) continue;
    child.classList.add("gone");
    wanted.splice(index, 0, child);
  }
  // Moving a node would take the focus from it, so the others move around it.
  let next = old.firstChild;
  const drop = () => ([next] = [next.nextSibling, next.remove()]);
  for (const child of wanted) {
    if (child.parentNode === old && isUsed(child)) while (next && next !== child) drop();
    if (child === next) next = next.nextSibling;
    else old.insertBefore(child, next);
  }
  while (next) drop();
}

let pointer = null;
for (const name of ["pointermove", "pointerdown"]) addEventListener(name, (event) => (pointer = [event.clientX, event.clientY]));
addEventListener("keydown", () => (pointer = null));
document.documentElement.addEventListener("mouseleave", () => (pointer = null));

// Makes a change, and then moves the page by as much as keeps the pointer's row, or else the focus, in its place.
function holdingStill(change) {
  const [main, focus] = [one("#main"), document.activeElement];
  const pointed = pointer && document.elementFromPoint(...pointer)?.closest("main :is(a, button, input, [data-id])");
  const anchor = pointed ?? (main !== focus && main.contains(focus) ? focus : null);
  const top = anchor?.getBoundingClientRect().top;
  change([pointed, focus, getSelection().isCollapsed ? null : getSelection().anchorNode, ...all("input:checked")].filter(Boolean));
  main.style.marginTop = main.style.minHeight = "";
  if (!anchor?.isConnected) return;
  const shift = () => anchor.getBoundingClientRect().top - top;
  if (scrollY + shift() > 0) main.style.minHeight = `${scrollY + shift() + innerHeight}px`;
  scrollBy(0, shift());
  if (shift() <= -1) main.style.marginTop = `${-shift()}px`;
}

function showLive(problem = "") {
  const live = one("#live");
  live.hidden = false;
  live.textContent = problem ? "Stale" : choice("still") ? "Frozen" : "Live";
  live.title = choice("still") ? "Refresh by itself again" : "Stop refreshing";
  live.setAttribute("aria-pressed", !choice("still"));
  document.body.classList.toggle("stale", !!problem);
}

async function refresh() {
  let problem = "";
  try {
    const response = await fetch(location.href, { headers: { "chime-refresh": "1" }, signal: AbortSignal.timeout(8000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok || !one("#main", page)) {
      problem = one("#trouble h1", page)?.textContent ?? `The server answered ${response.status}`;
    } else if (one("#trouble")) {
      location.reload();
    } else {
      showTimes(page);
      holdingStill((inUse) => {
        for (const old of all("[data-live]")) {
          const fresh = page.getElementById(old.id);
          if (fresh) morph(old, fresh, inUse);
        }
        showSelection();
      });
    }
  } catch {
    problem = "The server is not answering";
  }
  const stale = one("#stale");
  stale.hidden = !problem || !!one("#trouble");
  const text = problem && `${problem}. What you see may be out of date.`;
  if (stale.textContent !== text) stale.textContent = text;
  showLive(problem);
}

async function keepFresh() {
  if (!document.hidden && !choice("still")) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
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
  // It would press the form's first button.
  if (key === "Enter" && target.matches("[type=checkbox]")) event.preventDefault();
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
// The server fills times in in UTC.
for (const input of all("input[name=zone]").filter((it) => !it.value)) {
  input.value = zone();
  for (const time of all("[type=datetime-local]", input.form).filter((it) => it.value)) {
    time.value = formatIn(zone())(`${time.value}Z`).replace(" ", "T");
  }
}
// The second click of a double click can land on the page that the first one opened.
one("#confirm")?.addEventListener("click", (event) => {
  if (event.detail > 1 || (event.detail && performance.now() < 500)) event.preventDefault();
});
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
