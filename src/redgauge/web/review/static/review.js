// Routing, the warning, the export and the keyboard. The address holds the view and its state.
import { decode, el, fill, loader, menu, person, route, tell, watchForChanges } from "./common.js";
import { labelView } from "./label.js";
import { ratesView } from "./rates.js";
import { rowsView } from "./rows.js";

const VIEWS = { rates: ratesView, rows: rowsView, label: labelView };
const byId = (id) => document.getElementById(id);
const [getOverview, getLabels] = [loader(document.body), loader(document.body)];
let overview, isLoading;
let keys = {};

async function load(news = "") {
  if (isLoading) return;
  [keys, isLoading] = [{}, true];
  const found = await getOverview("overview");
  isLoading = false;
  if (!found) return;
  overview = found;
  byId("notice").textContent = news;
  fill(byId("title"), overview.title);
  const judges = overview.judges.map((name) => [name, `judge: ${name}`]);
  fill(byId("judges"), judges.length > 1 && menu("judge", judges, overview.judge, chooseJudge));
  document.title = `${overview.title} · redgauge review`;
  const typedIn = document.activeElement.name;
  show();
  if (typedIn) document.getElementsByName(typedIn)[0]?.focus();
}

function chooseJudge(judge) {
  location.search = new URLSearchParams({ ...decode(location.search), judge });
}

function show() {
  const [, wanted, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
  const name = Object.hasOwn(VIEWS, wanted) ? wanted : "rates";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  const root = el(`.${name}`);
  fill(byId("view"), root);
  keys = {};
  if (name === "rates" || person()) {
    keys = VIEWS[name](root, overview, decode(query)) ?? {};
  } else {
    byId("person").value = localStorage.getItem("person") ?? "";
    byId("warning").showModal();
  }
}

byId("consent").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("person", byId("person").value.trim());
  localStorage.setItem("person", person()); // only to suggest it in the next tab
  byId("warning").close();
  document.activeElement.blur();
  show();
};
byId("decline").onclick = byId("warning").oncancel = () => {
  byId("warning").close();
  location.hash = "rates";
};

byId("export").onclick = async () => {
  tell("");
  const found = await getLabels("labels");
  if (found?.labels) el("a", { href: route("labels.jsonl"), download: "" }).click();
  else if (found) tell("There are no labels to export yet. Give some in Label or in Rows.");
};

addEventListener("keydown", (event) => {
  // In an open menu, the event comes from an option and not from the menu itself.
  const typing = event.target.closest("input, select, dialog");
  if (typing && event.key === "Escape") return typing.blur();
  const action = keys[event.key] ?? keys[event.key.toLowerCase()];
  if (!action || typing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  // A key that is held down may move through rows, but must not label them.
  if (event.repeat && !event.key.startsWith("Arrow")) return;
  tell("");
  action();
});
byId("view").onclick = byId("view").oninput = () => tell("");
addEventListener("hashchange", ({ newURL }) => {
  // This comes a moment after the click, and the old view may have written its own address since.
  history.replaceState(null, "", newURL);
  tell("");
  if (overview) show();
  else load();
});
addEventListener("outdated", () => load("The rows changed on disk, and were loaded again."));
load();
watchForChanges();
