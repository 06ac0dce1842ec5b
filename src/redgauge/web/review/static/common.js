// Text reaches the page only through `el`, which makes text nodes and never parses markup.
export function el(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes.filter(Boolean));
  Object.assign(node, attributes);
  fill(node, ...children);
  return node;
}

// These characters reorder the text around them unseen, so each is shown by its number instead.
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;
const numbered = (character) => `⟨U+${character.charCodeAt().toString(16).toUpperCase()}⟩`;
const visible = (child) => (typeof child === "string" ? child.replace(REORDERING, numbered) : child);

export function fill(node, ...children) {
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  node.replaceChildren(...shown.map(visible));
}

// A message stays until the person does something else. An answer that comes late never clears it.
export function tell(problem) {
  const banner = document.getElementById("problem");
  fill(banner, problem);
  banner.hidden = !problem;
}

// Which rows the page is showing. The server refuses a call once they have changed on disk.
let version = "";
let saving = Promise.resolve();

// Every call carries the page's own query, which holds its token and the chosen judge. A cookie
// would also be sent to whoever listens on another port of this machine.
export const route = (path) =>
  `api/${path}${path.includes("?") ? "&" : "?"}${location.search.slice(1)}`;

// Each call waits for the labels before it, so that they are saved, and seen, in the order given.
async function call(path, method = "GET", body = undefined) {
  const headers = { "Content-Type": "application/json" };
  if (!path.startsWith("overview")) headers["If-Match"] = version;
  await saving;
  const response = await fetch(route(path), { method, headers, body: JSON.stringify(body) });
  const answer = await response.json();
  const isOutdated = response.status === 412 && headers["If-Match"] === version;
  if (isOutdated) dispatchEvent(new Event("outdated"));
  if (response.ok) return answer;
  throw Object.assign(new Error(answer.detail), { status: response.status });
}

const causeOf = (error) =>
  error instanceof TypeError ? "redgauge review is not running" : error.message;

// It gives nothing if it fails.
export function save(path, method, body) {
  const failed = (error) => tell(`That was not saved: ${causeOf(error)}.`);
  return (saving = call(path, method, body).catch(failed));
}

// A function that loads for one part of the page, and gives null if that fails. Only its newest
// call returns, and only while `part` is on the page, so no caller goes on with an old answer.
export function loader(part) {
  let latest = 0;
  return async (path) => {
    const ticket = ++latest;
    const [{ value, reason }] = await Promise.allSettled([call(path)]);
    if (ticket !== latest || !part.isConnected) return new Promise(() => {});
    if (reason && reason.status !== 412) tell(`Nothing was loaded: ${causeOf(reason)}.`);
    version = value?.version ?? version;
    return value ?? null;
  };
}

// Quietly, since a message here would replace one about a label that was not saved.
export async function watchForChanges() {
  await call("version").catch(() => null);
  setTimeout(watchForChanges, 2000);
}

// In a query, a value is one text or a list of them.
export function encode(query) {
  const pairs = Object.entries(query).flatMap(([name, own]) => [own].flat().map((v) => [name, v]));
  return new URLSearchParams(pairs);
}

export function decode(text) {
  const pairs = new URLSearchParams(text);
  const value = (all) => (all.length > 1 ? all : all[0]);
  return Object.fromEntries([...pairs.keys()].map((name) => [name, value(pairs.getAll(name))]));
}

// Each tab has a name of its own, so that two people can share a browser.
export const person = () => sessionStorage.getItem("person");
export const address = (view, query) => `#${view}?${encode(query)}`;
export const count = (number) => number.toLocaleString("en");
export const titleOf = (column) => (column === "criterion" ? "rule" : column);
export const note = (...text) => el("p.note", {}, text);
export const flag = (text) => el("p.flag", {}, text);

export function keyButton(key, text, onclick, style = "") {
  return el(`button.${style}`, { onclick, type: "button" }, el("kbd", {}, key), text);
}

// `options` are pairs of a value and its text.
export function menu(name, options, chosen, choose) {
  return el(
    "select",
    { name, ariaLabel: name, onchange: ({ target }) => choose(target.value) },
    options.map(([value, text]) => el("option", { value, selected: value === chosen }, text)),
  );
}

export function tile({ title, value, notes, filter }) {
  return el(
    filter ? "a.tile" : ".tile",
    filter && { href: address("rows", filter) },
    el("h3", {}, title),
    el("b", {}, value),
    notes.map((text) => el("small", {}, text)),
  );
}
