// Routing, the warning, and the keyboard. The address holds the view and its filters.
import { api, el, fill, person } from "./common.js";
import { labelView } from "./label.js";
import { ratesView } from "./rates.js";
import { rowsView } from "./rows.js";

const VIEWS = { rates: ratesView, rows: rowsView, label: labelView };
const byId = (id) => document.getElementById(id);
const overview = await api("overview");
let keys = {};

async function show() {
  const [wanted, query] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(VIEWS, wanted) ? wanted : "rates";
  keys = {};
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  const root = el(`.${name}`);
  fill(byId("view"), root);
  if (name !== "rates" && !(sessionStorage.getItem("warned") && person())) {
    byId("person").value = person();
    byId("warning").showModal();
    return;
  }
  const own = await VIEWS[name](root, overview, Object.fromEntries(new URLSearchParams(query)));
  if (root.isConnected) keys = own ?? {};
}

byId("consent").onsubmit = (event) => {
  event.preventDefault();
  localStorage.setItem("person", byId("person").value.trim());
  sessionStorage.setItem("warned", "yes");
  byId("warning").close();
  document.activeElement.blur();
  show();
};
byId("decline").onclick = byId("warning").oncancel = () => {
  byId("warning").close();
  location.hash = "rates";
};

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input, select");
  const action = keys[event.key] ?? keys[event.key.toLowerCase()];
  if (!action || typing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  // A key that is held down may move through rows, but must not label them.
  if (!event.repeat || event.key.startsWith("Arrow")) action();
});
addEventListener("hashchange", show);
byId("title").textContent = overview.title;
document.title = `${overview.title} · redgauge review`;
show();
