"use strict";
// The page is whole without this. It adds the search, the filters and the buttons that copy.
// The address holds the whole view, as in #q=word&turn=4&at=file-2, so that Back and reloading work.

const byId = (id) => document.getElementById(id);
const [search, turn, clear, found] = ["search", "turn", "clear", "found"].map(byId);
const MOST_OPENED = 50;
const MOST_MARKED = 2000;

// Each item knows its own text, without that of the items inside it. Parents come first.
const items = new Map();
for (const element of document.querySelectorAll("[data-item]")) {
  const parent = items.get(element.parentElement.closest("[data-item]"));
  const turns = element.dataset.turn?.split(" ") ?? parent?.turns ?? [];
  items.set(element, { element, parent, turns, nodes: [], text: "" });
}
for (const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT); walker.nextNode();) {
  items.get(walker.currentNode.parentElement.closest("[data-item]"))?.nodes.push(walker.currentNode);
}
const plain = (text) => text.toLowerCase().replace(/\s+/g, " ");
for (const item of items.values()) item.text = plain(item.nodes.map((node) => node.data).join(""));

function termsOf(query) {
  return [...query.matchAll(/["“]([^"”]*)["”]?|\S+/g)].map((match) => plain(match[1] ?? match[0])).filter(Boolean);
}

let openedBySearch = [];

function filter() {
  const terms = termsOf(search.value), isOn = terms.length > 0 || turn.value !== "";
  const matches = [];
  for (const item of items.values()) {
    item.lacks = (item.parent?.lacks ?? terms).filter((term) => !item.text.includes(term));
    item.passes = !item.lacks.length && (!turn.value || item.turns.includes(turn.value));
    item.shows = item.passes;
    if (item.passes && (!item.parent?.passes || terms.some((term) => item.text.includes(term)))) matches.push(item);
  }
  for (const details of openedBySearch.splice(0)) details.open = false;
  (isOn ? matches : []).forEach((match, index) => {
    for (let item = match; item; item = item.parent) {
      item.shows = true;
      if (item.element.open === false && (item !== match || index < MOST_OPENED)) {
        item.element.open = true;
        openedBySearch.push(item.element);
      }
    }
  });
  for (const item of items.values()) if (item.element.hidden === item.shows) item.element.hidden = !item.shows;
  for (const section of document.querySelectorAll("section")) {
    section.hidden = !section.querySelector(":scope > [data-item]:not([hidden])");
  }
  document.body.classList.toggle("filtered", isOn);
  clear.hidden = !isOn;
  found.textContent = isOn ? describe(matches.length, terms) : "";
  mark(matches, terms);
}

function describe(count, terms) {
  const what = terms.length ? ` for ${terms.map((term) => `“${term}”`).join(" and ")}` : "";
  const where = turn.value ? ` in prompt ${turn.selectedOptions[0].text}` : "";
  if (count) return `${count.toLocaleString("en")} ${count === 1 ? "match" : "matches"}${what}${where}`;
  const rest = document.querySelector(".left-out") ? " This page leaves some things out; sandbox log and sandbox diff have all." : "";
  return `No matches${what}${where}.${rest}`;
}

function mark(matches, terms) {
  const ranges = [];
  for (const node of matches.slice(0, MOST_MARKED).flatMap((item) => item.nodes)) {
    const text = node.data.toLowerCase();
    for (const term of text.length === node.length ? terms : []) {
      for (let at = text.indexOf(term); at >= 0 && ranges.length < MOST_MARKED; at = text.indexOf(term, at + 1)) {
        ranges.push(new StaticRange({ startContainer: node, startOffset: at, endContainer: node, endOffset: at + term.length }));
      }
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges));
}

function show(id) {
  const target = byId(id);
  if (!target) return;
  for (let details = target.closest("details"); details; details = details.parentElement.closest("details")) {
    details.open = true;
  }
  const handle = target.querySelector(":scope > summary, :scope > h2");
  if (handle?.tagName === "H2") handle.tabIndex = -1;
  handle?.focus({ preventScroll: true });
  target.scrollIntoView();
}

function readAddress() {
  const hash = location.hash.slice(1), view = new URLSearchParams(hash.includes("=") ? hash : { at: hash });
  search.value = view.get("q") ?? "";
  turn.value = view.get("turn") ?? "";
  if (turn.selectedIndex < 0) turn.value = "";
  isTyping = false;
  filter();
  if (!history.state?.visited) show(view.get("at"));
  history.replaceState({ visited: true }, "");
}

// One entry in the history for a whole query, and not for each key.
let isTyping = false;

function writeAddress(typing, at = "") {
  const view = Object.entries({ q: search.value, turn: turn.value, at }).filter(([, value]) => value);
  history[typing && isTyping ? "replaceState" : "pushState"]({ visited: true }, "", `#${new URLSearchParams(view)}`);
  isTyping = typing;
  filter();
}

function clearFilters(at) {
  search.value = turn.value = "";
  writeAddress(false, at);
}

search.oninput = () => writeAddress(true);
search.onchange = () => { isTyping = false; };
turn.onchange = () => writeAddress(false);
clear.onclick = () => { clearFilters(); search.focus(); };
byId("filters").onsubmit = (event) => event.preventDefault();
byId("theme").onclick = () => document.documentElement.classList.toggle("flipped");
window.onpopstate = readAddress;

document.addEventListener("click", (event) => {
  if (event.target.matches(".undo button")) copy(event.target);
  const id = event.target.closest('a[href^="#"]')?.hash.slice(1);
  if (!id || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (byId(id)?.closest("[hidden]")) clearFilters(id);
  else writeAddress(false, id);
  show(id);
});
document.onkeydown = (key) => {
  if (key.key === "/" && key.target !== search) {
    key.preventDefault();
    search.select();
  }
};

async function copy(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command);
  button.textContent = await navigator.clipboard?.writeText(command.textContent).then(() => "Copied", () => null) ?? "Press Ctrl-C";
  button.onblur = () => { button.textContent = "Copy"; };
}

for (const line of document.querySelectorAll(".undo")) {
  line.append(Object.assign(document.createElement("button"), { type: "button", textContent: "Copy" }));
}
byId("filters").hidden = false;
readAddress();
