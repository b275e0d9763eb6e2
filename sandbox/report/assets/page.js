"use strict";
// Text from the record only ever becomes a text node. Long lists are drawn a page at a time.

const PAGE = 100;
const byId = (id) => document.getElementById(id);
const facts = JSON.parse(byId("facts").textContent);
const events = JSON.parse(byId("rows").textContent).flat().map(
  ([seq, time, kind, action, outcome, process, text, why, parent, status, folded, where]) =>
    ({ seq, time, kind, action, outcome, process, text, why, parent, status, folded, where }));

const root = { children: [], list: byId("tree") };
const processes = new Map();
for (const exec of events.filter((event) => event.action === "exec")) {
  exec.children = [];
  exec.above = processes.get(exec.parent) ?? root;
  exec.above.children.push(exec);
  processes.set(exec.seq, exec);
}

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), className ? { className } : {});
  element.append(...children);
  return element;
}

function button(className, label, onclick) {
  return Object.assign(make("button", className, label), { onclick });
}

const number = (count) => count.toLocaleString("en");
const shorten = (text, width) => (text.length > width ? text.slice(0, width - 1) + "…" : text);

function clock(seconds) {
  if (facts.duration < 60) return seconds.toFixed(2) + "s";
  return `${Math.floor(seconds / 60)}m${String(Math.floor(seconds % 60)).padStart(2, "0")}s`;
}

// Tables of events

function eventRow(event, withCommand) {
  const blocked = event.outcome === "blocked";
  const what = make("td", "", make("code", "", event.text));
  if (event.outcome !== "done") {
    what.append(make("div", blocked ? "bad" : "muted", event.outcome + (event.why && ": " + event.why)));
  }
  const action = make("td", blocked ? "label bad" : "label", event.action);
  const row = make("tr", "", make("td", "num muted", clock(event.time)), action, what);
  if (withCommand) {
    const actor = processes.get(event.process);
    const label = actor === event ? "show in the tree" : actor && shorten(actor.text, 50);
    row.append(make("td", "by", actor ? button("link", label, () => reveal(actor)) : ""));
  }
  return row;
}

function eventTable(list, withCommand) {
  const table = make("table");
  const more = button("more", "", addPage);
  function addPage() {
    const shown = table.rows.length;
    table.append(...list.slice(shown, shown + PAGE).map((event) => eventRow(event, withCommand)));
    more.textContent = `Show more (${number(list.length - table.rows.length)} left)`;
    more.hidden = table.rows.length === list.length;
  }
  addPage();
  return make("div", "", table, more);
}

// The process tree

function drawProcess(process) {
  if (process.item) return process.item;
  const fold = button("fold", process.children.length ? "▸" : "", () => unfold(process, !process.open));
  Object.assign(fold, { tabIndex: -1, ariaHidden: "true" });
  const name = button(process.folded ? "name muted" : "name", process.text, () => choose(process));
  Object.assign(name, { tabIndex: -1, title: process.text, process });
  if (process.children.length) name.ariaExpanded = "false";
  const row = make("div", "row", fold, name);
  if (process.outcome !== "done") row.append(make("span", "bad", process.outcome));
  else if (process.status) row.append(make("span", "warn", "exit " + process.status));
  return Object.assign(process, { fold, name, item: make("li", "", row) }).item;
}

function drawSome(list, children, noun, atOnce) {
  list.append(...children.slice(0, atOnce).map(drawProcess));
  const rest = children.slice(atOnce);
  if (!rest.length) return;
  const more = make("li", "", button("name muted", `+ ${number(rest.length)} ${noun}`, () => {
    const page = document.createDocumentFragment();
    drawSome(page, rest, noun, PAGE);
    more.replaceWith(page);
    focusInTree(rest[0].name);
  }));
  more.firstChild.tabIndex = -1;
  list.append(more);
}

function drawChildren(process) {
  drawSome(process.list, process.children.filter((child) => !child.folded), "more", PAGE);
  drawSome(process.list, process.children.filter((child) => child.folded), "folded", 0);
}

function unfold(process, open) {
  if (!process.children.length) return;
  if (!process.list) {
    process.list = process.item.appendChild(make("ul"));
    drawChildren(process);
  }
  process.open = open;
  process.list.hidden = !open;
  process.fold.textContent = open ? "▾" : "▸";
  process.name.ariaExpanded = String(open);
}

// The tree is one stop for Tab; the arrow keys move inside it.
function focusInTree(name) {
  root.list.querySelector('[tabindex="0"]')?.setAttribute("tabindex", "-1");
  name.tabIndex = 0;
  name.focus();
}

function reveal(process) {
  if (byId("processes").hidden) clearSearch();
  const path = [];
  for (let step = process; step !== root; step = step.above) path.push(step);
  for (const step of path.reverse()) {
    if (!drawProcess(step).isConnected) step.above.list.append(step.item);
    if (step !== process) unfold(step, true);
  }
  byId("processes").scrollIntoView();
  choose(process);
}

function choose(process) {
  root.list.querySelector("[aria-current]")?.removeAttribute("aria-current");
  process.name.setAttribute("aria-current", "true");
  focusInTree(process.name);
  const family = new Set([process.seq]);
  for (const other of processes.values()) if (family.has(other.parent)) family.add(other.seq);
  const own = events.filter((event) => family.has(event.process));
  const status = process.status === null ? "" : `, exit ${process.status}`;
  const below = family.size > 1 ? `; with the ${number(family.size - 1)} below it` : "";
  const detail = byId("detail");
  detail.replaceChildren(make("code", "", process.text), make("p", "muted", process.where + status + below));
  if (process.why) detail.append(make("p", "bad", `${process.outcome}: ${process.why}`));
  const files = own.filter((event) => event.kind === "file");
  const lists = {
    "Connections": own.filter((event) => event.kind === "network"),
    "Files in the project": files.filter((event) => !event.text.startsWith("/")),
    "Files elsewhere": files.filter((event) => event.text.startsWith("/")),
  };
  for (const [title, list] of Object.entries(lists)) {
    detail.append(make("h3", "", title, make("small", "", list.length ? number(list.length) : "none")));
    detail.append(eventTable(list, false));
  }
}

root.list.onkeydown = (key) => {
  const names = [...root.list.querySelectorAll(".name")].filter((name) => name.offsetParent);
  const at = names.indexOf(key.target), process = key.target.process;
  const moves = { ArrowDown: names[at + 1], ArrowUp: names[at - 1], Home: names[0], End: names.at(-1) };
  if (key.key === "ArrowRight" && process) unfold(process, true);
  else if (key.key === "ArrowLeft" && process?.open) unfold(process, false);
  else if (key.key === "ArrowLeft" && process?.above.name) focusInTree(process.above.name);
  else if (moves[key.key]) focusInTree(moves[key.key]);
  else return;
  key.preventDefault();
};

function drawTree() {
  drawChildren(root);
  const waiting = root.children.filter((process) => process.item);
  if (waiting.length) waiting[0].name.tabIndex = 0;
  for (let rows = waiting.length; waiting.length && rows < 20;) {
    const process = waiting.shift();
    if (process.children.every((child) => child.folded)) continue;
    unfold(process, true);
    const drawn = process.children.filter((child) => child.item);
    waiting.push(...drawn);
    rows += drawn.length;
  }
}

// The timeline and the plots

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function addLane(title, className, slices, shapes, total, kind) {
  const picture = shape("svg", {
    viewBox: `0 0 ${slices} 1`, preserveAspectRatio: "none", class: className, role: "img",
    "aria-label": `${title}: ${total}`,
  });
  picture.append(...shapes);
  picture.onclick = (click) => {
    const box = picture.getBoundingClientRect();
    const slice = Math.floor(((click.clientX - box.left) / box.width) * slices);
    byId("from").value = Math.floor((slice / slices) * byId("from").max);
    byId("kind").value = kind;
    filter();
    byId("events").scrollIntoView();
  };
  byId("lanes").append(make("span", "", title), picture, make("span", "num muted", total));
}

function addBars(title, className, kind) {
  const counts = facts.activity[kind], peak = Math.max(...counts);
  const bars = counts.flatMap((count, x) => {
    const height = 0.2 + 0.8 * Math.sqrt(count / peak);
    return count ? [shape("rect", { x: x + 0.1, width: 0.8, y: 1 - height, height })] : [];
  });
  addLane(title, className, counts.length, bars, number(counts.reduce((a, b) => a + b)), kind);
}

function addPlot(title, className, values, describe) {
  const points = values.flatMap((value, x) => (value === null ? [] : [[x + 0.5, value]]));
  const peak = Math.max(0, ...points.map(([, value]) => value));
  const outline = points.map(([x, value]) => `${x},${1 - (0.95 * value) / (peak || 1)}`);
  const area = shape("polygon", { points: ["0,1", ...outline, `${points.at(-1)?.[0] ?? 0},1`].join(" ") });
  addLane(title, className + " plot", values.length, [area], points.length ? describe(peak) : "no samples", "");
}

function drawTimeline() {
  addBars("Commands", "accent", "process");
  addBars("Files", "good", "file");
  addBars("Network", "warn", "network");
  addBars("Blocked", "bad", "blocked");
  addPlot("CPU", "accent", facts.usage.cores, (peak) => `peak ${peak.toFixed(2)} cores`);
  addPlot("Memory", "muted", facts.usage.memory, (peak) => `peak ${number(Math.round(peak / 1e6))} MB`);
  const ticks = [0, 1, 2, 3, 4].map((quarter) => make("span", "", clock((facts.duration * quarter) / 4)));
  byId("lanes").append(make("span"), make("div", "axis muted", ...ticks));
}

// Diffs and search

function drawPatch(details) {
  const colours = { "+": "good", "-": "bad", "@": "accent" };
  const lines = details.dataset.patch.split("\n"), start = lines.findIndex((line) => line.startsWith("@@"));
  const block = details.appendChild(make("pre"));
  lines.forEach((line, index) => {
    block.append(make("span", start < 0 || index < start ? "muted" : colours[line[0]], line + "\n"));
  });
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (text) => words.every((word) => text.includes(word));
  const kind = byId("kind").value, from = (byId("from").value / byId("from").max) * facts.duration;
  const found = events.filter((event) =>
    event.time >= from && (!kind || event.kind === kind || event.outcome === kind) &&
    (!words.length || matches(event.haystack ??= `${event.action} ${event.text} ${event.why}`.toLowerCase())));
  const leftOut = facts.leftOut ? `; ${number(facts.leftOut)} more are only in \`sandbox log\`` : "";
  byId("count").textContent = `${number(found.length)} of ${number(events.length)}${leftOut}`;
  byId("moment").textContent = clock(from);
  byId("list").replaceChildren(eventTable(found, true));
  for (const row of document.querySelectorAll("[data-searchable]")) {
    row.hidden = words.length > 0 && !matches((row.textContent + (row.dataset.patch ?? "")).toLowerCase());
  }
  byId("timeline").hidden = byId("processes").hidden = words.length > 0;
}

function clearSearch() {
  byId("search").value = "";
  filter();
}

for (const id of ["search", "kind", "from"]) byId(id).oninput = filter;
byId("theme").onclick = () => document.documentElement.classList.toggle("flipped");
for (const link of document.querySelectorAll("[data-process]")) {
  const process = processes.get(Number(link.dataset.process));
  if (process) link.onclick = () => reveal(process);
  else link.disabled = true;
}
for (const details of document.querySelectorAll("details")) {
  if (details.dataset.patch) details.addEventListener("toggle", () => drawPatch(details), { once: true });
}
document.onkeydown = (key) => {
  if (key.key === "/" && key.target !== byId("search")) {
    key.preventDefault();
    byId("search").focus();
  }
};

drawTimeline();
drawTree();
filter();
