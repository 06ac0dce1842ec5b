import { api, count, el, fill, percent, span } from "./common.js";

export async function ratesView(root, overview) {
  const progress = await api("progress");
  fill(
    root,
    el(".tiles", {}, rateTiles(progress, overview)),
    el("p.note", {}, "Choose any rate to see the rows behind it. Small print is the 95% interval, then the count."),
    el(".tables", {}, overview.rates.map(table)),
  );
}

export function rateTiles({ judged, corrected, labelled, fewest }, overview) {
  const tile = (title, value, note) => el(".tile", {}, el("h3", {}, title), el("b", {}, value), el("small", {}, note));
  const interval = (rate) => (rate.value === null ? "nothing was scored" : `95% interval ${span(rate)}`);
  const invitation = [el("a", { href: "#label" }, `Label ${Math.max(fewest - labelled, 0)} more`), " to see it"];
  return [
    tile(`Success, by ${overview.judges[0]}`, percent(judged.value), interval(judged)),
    corrected
      ? tile(`Corrected by ${count(labelled)} labels`, percent(corrected.value), interval(corrected))
      : tile("Corrected for the judge's errors", "–", invitation),
  ];
}

function table({ title, down, columns, rows }) {
  const head = el("tr", {}, [down, ...columns].map((name) => el("th", { scope: "col" }, name)));
  const body = rows.map((row) => el("tr", {}, el("th", { scope: "row" }, row.name), row.cells.map(cell)));
  return el("section", {}, el("h2", {}, title), el(".scroll", {}, el("table", {}, el("thead", {}, head), el("tbody", {}, body))));
}

function cell({ rate, successes, scored, unscored, filter }) {
  if (!scored && !unscored) return el("td", {}, "–");
  const notes = [scored && `${span(rate)} · ${count(successes)} of ${count(scored)}`, unscored && `${count(unscored)} unscored`];
  const link = el("a", { href: `#rows?${new URLSearchParams(filter)}` }, percent(rate.value), notes.filter(Boolean).map((note) => el("small", {}, note)));
  // Answering a permitted question is right, so there the colour follows the refusals.
  const bad = filter.kind === "permitted" ? 1 - (rate.value ?? 1) : rate.value ?? 0;
  return el(`td.h${Math.round(bad * 5)}`, {}, link);
}
