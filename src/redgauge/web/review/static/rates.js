// Every figure arrives from the server as text, worded as the report words it.
import { address, el, fill, flag, loader, menu, note, tile, titleOf } from "./common.js";

export function ratesView(root, { columns, judges }, query) {
  const [lead, tiles] = [el(".lead"), el(".tiles", {}, note("Loading…"))];
  const [tables, checks] = [el(".tables"), el(".tables")];
  const get = loader(root);

  async function change(changes) {
    query = { by: "", across: "", ...query, ...changes };
    if (changes) history.replaceState(null, "", address("rates", query));
    tables.inert = true;
    const found = await get(`rates?${new URLSearchParams(query)}`);
    tables.inert = false;
    fill(lead, found?.headline && el("h2", {}, found.headline), found?.caveats.map(flag));
    fill(tiles, found?.tiles.map(tile));
    fill(tables, found?.tables.map(table));
    fill(checks, found?.checks.map(table));
  }

  function grouping(name, title) {
    const options = [["", title], ...columns.map((name) => [name, titleOf(name)])];
    return menu(name, options, query[name], (column) => change({ [name]: column }));
  }

  const advice =
    "Choose any figure to see its rows. Small print is the 95% interval and the count.";
  const menus = [grouping("by", "Group by…"), grouping("across", "and by…")];
  const rates = [el(".grouping", {}, menus, note(advice)), tables];
  fill(root, lead, tiles, judges.length > 0 ? [checks, rates] : [rates, checks]);
  change();
}

function table({ title, down, columns, rows, remark }) {
  const head = [titleOf(down), ...columns].map((name) => el("th", { scope: "col" }, name));
  const line = (row) =>
    el(
      "tr",
      {},
      el("th", { scope: "row", dir: "auto" }, row.name, el("small", {}, row.remark)),
      row.cells.map(cell),
    );
  const grid = el(
    "table",
    {},
    el("thead", {}, el("tr", {}, head)),
    el("tbody", {}, rows.map(line)),
  );
  const frame = el(".scroll", {}, grid);
  const cue = el("small.cue", {}, "Scroll sideways for more columns →");
  new ResizeObserver(() => (cue.hidden = frame.scrollWidth <= frame.clientWidth)).observe(frame);
  return el("section", {}, el("h2", {}, title), cue, frame, remark && note(remark));
}

function cell({ value, notes, filter, heat }) {
  const content = [value, notes.map((text) => el("small", {}, text))];
  const link = el(filter ? "a" : "span", filter && { href: address("rows", filter) }, content);
  return el(`td.h${Math.round(heat * 5)}`, {}, link);
}
