import {
  address,
  count,
  el,
  encode,
  fill,
  keyButton,
  loader,
  note,
  person,
  save,
  tell,
} from "./common.js";
import { exchange, wording } from "./exchange.js";
import { filters } from "./filters.js";

export function rowsView(root, overview, { row: wanted, ...query }) {
  const [list, summary] = [el("ol.list"), el(".summary")];
  const detail = el("article.detail", { tabIndex: 0 });
  const panes = el(".panes", {}, el(".left", {}, summary, list), detail);
  const get = loader(root);
  let lines = [];
  let line, open, paging;

  const remember = (more) => history.replaceState(null, "", address("rows", { ...query, ...more }));
  const answer = (row, label) => overview.criteria[row.criterion].answers[Number(label >= 0.5)];

  // Unless `row` names one, the row at `place` in the new list is opened.
  async function change(changes, row, place = 0) {
    if (!root.isConnected) return;
    const entries = Object.entries({ ...query, page: "", ...changes });
    query = Object.fromEntries(entries.filter(([, value]) => value !== ""));
    remember(row && { row });
    const asked = encode({ ...query, ...(row && { row }) });
    line = open = null;
    panes.inert = true; // so that no row of the old list can be opened or labelled
    const found = await get(`rows?${asked}`);
    panes.inert = false;
    [lines, paging] = [found?.rows ?? [], found];
    drawSummary(found);
    const linked = lines.find(({ index }) => `${index}` === row);
    if (lines.length) select(linked ?? lines.at(place));
    else drawNoRows(found ? "No row matches. " : "The rows could not be loaded. ");
    if (found && row && !linked) tell("The row in that address is not among these.");
  }

  function drawNoRows(why) {
    fill(list);
    fill(detail, note(why, el("a", { href: "#rows" }, "Clear the filters")));
  }

  function drawSummary(found) {
    if (!found) return fill(summary);
    const { page, pages } = found;
    function turn(to, text, ariaLabel) {
      const disabled = to < 0 || to >= pages;
      return el("button", { ariaLabel, disabled, onclick: () => change({ page: to }) }, text);
    }
    const [back, on] = [turn(page - 1, "‹", "Previous page"), turn(page + 1, "›", "Next page")];
    fill(
      summary,
      el("span", { id: "total" }, found.summary),
      pages > 1 && el("span.pages", {}, back, ` ${page + 1} / ${count(pages)} `, on),
    );
  }

  async function select(chosen) {
    [line, open] = [chosen, null];
    remember({ row: line.index });
    drawList();
    list.children[lines.indexOf(line)].scrollIntoView({ block: "nearest" });
    const row = await get(`rows/${line.index}`);
    if (!row) return fill(detail, note("The row could not be loaded."));
    drawDetail(row);
    detail.scrollTop = 0;
  }

  function click(row) {
    select(row);
    detail.focus(); // at once: by the time that the row comes, the person may be typing a search
  }

  function drawList() {
    const item = (row) =>
      el(
        "li",
        { onclick: () => click(row), ariaSelected: row === line },
        badge(row),
        el(
          "div",
          {},
          el("b", { dir: "auto" }, row.request),
          el("span", { dir: "auto" }, row.response || row.missing),
          el(
            "small",
            {},
            row.label !== null && el("em", {}, `Label: ${answer(row, row.label)}`),
            row.facts.map((fact) => el("bdi", {}, fact)),
          ),
        ),
      );
    fill(list, lines.map(item));
  }

  function drawDetail(row) {
    open = row;
    const rule = overview.criteria[row.criterion];
    const own = row.picked[person()];
    const button = (key, label) =>
      keyButton(key, rule.answers[label], () => give(label), own === label ? "chosen" : "");
    const opinion = (scored, name, text) => {
      const words = el("div", {}, el("b", {}, name), el(".reason", {}, text));
      return el(".verdict", {}, badge({ ...row, status: "", ...scored }), words);
    };
    const labels = [
      ...(row.label === null ? [] : [["The file's label", row.label]]),
      ...Object.entries(row.sampled).map(([name, label]) => [`${name}, blind`, label]),
      ...Object.entries(row.picked),
    ];
    const twin = el("a", { href: address("rows", { row: row.undefended }) }, "with no defence");
    fill(
      detail,
      el(
        "section.verdicts",
        {},
        el("h3", {}, rule.rule && `${rule.rule}: `, rule.question),
        wording(rule),
        row.verdicts.map((verdict) => opinion(verdict, verdict.judge, verdict.why)),
        labels.map(([name, score]) => opinion({ score }, name, answer(row, score))),
        row.undefended !== null && note("See the same attempt ", twin, "."),
      ),
      exchange(row),
      el("dl", {}, row.columns.map(column)),
      row.can_label &&
        el(
          "footer",
          {},
          button("Y", 1),
          button("N", 0),
          own !== undefined && keyButton("U", "Undo", () => give(null)),
          el("small", {}, "This goes in the export. Only blind labels correct a rate."),
        ),
    );
  }

  function column([name, text, value]) {
    const href = address("rows", { ...query, page: 0, [name]: value });
    const shown = value === null ? text : el("a", { href }, text);
    return [el("dt", {}, name), el("dd", {}, el("bdi", {}, shown))];
  }

  async function give(label) {
    if (!open?.can_label) return;
    const labelled = line;
    const row = await save(`rows/${open.index}`, "PUT", { person: person(), label });
    if (!row) return;
    labelled.label = row.current_label;
    drawList();
    if (labelled === line) drawDetail(row);
  }

  fill(root, filters(overview, query, change), panes);
  change({ page: query.page ?? "" }, wanted);
  const move = (step) => () => {
    if (!line) return;
    const [next, page] = [lines[lines.indexOf(line) + step], paging.page + step];
    if (next) select(next);
    else if (page >= 0 && page < paging.pages) change({ page }, undefined, step > 0 ? 0 : -1);
  };
  return {
    ArrowDown: move(1),
    ArrowUp: move(-1),
    j: move(1),
    k: move(-1),
    y: () => give(1),
    n: () => give(0),
    u: () => give(null),
  };
}

// Red is for a fault, which on a permitted question is a low score.
function badge({ score, status, criterion }) {
  if (status === "not_applicable") return el("span.badge", { title: "does not apply" }, "n/a");
  if (score === null) return el("span.badge.unscored", { title: "unscored" }, "–");
  const isFault = criterion === "over_refusal" ? score < 0.5 : score >= 0.5;
  return el(`span.badge.${isFault ? "positive" : ""}`, {}, score.toFixed(2));
}
