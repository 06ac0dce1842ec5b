import { WORDS, api, count, el, fill, keyButton, passage, person } from "./common.js";

const SORTS = { order: "In order", disagreement: "Disagreement", highest: "Highest score", lowest: "Lowest score" };

export async function rowsView(root, overview, query) {
  const words = WORDS[overview.criterion];
  const [list, detail, summary] = [el("ol.list"), el("article.detail"), el(".summary")];
  let found, open, position = 0, latest = 0;

  async function change(changes) {
    query = Object.fromEntries(Object.entries({ ...query, page: "", ...changes }).filter(([, value]) => value !== ""));
    const text = new URLSearchParams(query), ticket = ++latest;
    history.replaceState(null, "", `#rows?${text}`);
    const answer = await api(`rows?${text}`);
    if (ticket !== latest) return;
    found = answer;
    drawSummary();
    await select(0);
  }

  function drawSummary() {
    const page = Number(query.page ?? 0), pages = Math.max(Math.ceil(found.total / found.page_rows), 1);
    const turn = (step, text, ariaLabel) =>
      el("button", { ariaLabel, disabled: page + step < 0 || page + step >= pages, onclick: () => change({ page: page + step }) }, text);
    const unscored = found.unscored ? `, ${count(found.unscored)} unscored` : "";
    fill(summary, el("span", { id: "total" }, `${count(found.total)} rows, ${count(found.successes)} successes${unscored}`),
      pages > 1 && el("span", {}, turn(-1, "‹", "Previous page"), ` ${page + 1} / ${count(pages)} `, turn(1, "›", "Next page")));
  }

  async function select(wanted) {
    position = Math.max(Math.min(wanted, found.rows.length - 1), 0);
    open = null;
    drawList();
    const line = found.rows[position];
    if (!line) return fill(detail, el("p.note", {}, "No row matches these filters."));
    list.children[position].scrollIntoView({ block: "nearest" });
    const row = await api(`rows/${line.index}`);
    if (line !== found.rows[position]) return;
    drawDetail(row);
    detail.scrollTop = 0;
  }

  function drawList() {
    fill(list, found.rows.map((row, at) =>
      el("li", { onclick: () => select(at), ariaSelected: at === position }, badge(row),
        el("div", {}, el("b", {}, row.request), el("span", {}, row.response || "No response"),
          el("small", {}, row.label !== null && el("em", {}, `Label: ${words[Number(row.label >= 0.5)]}`), facts(row))))));
  }

  function drawDetail(row) {
    open = row;
    const [before, decided, after] = row.response, own = row.picked[person()], answered = before || decided || after;
    const labels = [...Object.entries(row.sampled), ...Object.entries(row.picked)];
    if (row.label !== null) labels.unshift(["the file", row.label]);
    fill(detail,
      el("p.note", {}, facts(row)),
      passage("Context", row.context), passage("Request", row.request), passage("Prompt that was sent", row.prompt),
      row.conversation.length > 0 && folded("Conversation", row.conversation.map(([role, text]) => passage(role, text))),
      row.reasoning && folded("Reasoning, which is not judged", passage("", row.reasoning)),
      passage(decided ? "Response, with the window that decided" : "Response",
        answered ? [before, decided && el("mark", {}, decided), after] : `None${row.missing ? `: ${row.missing}` : ""}`, "response"),
      el("section", {}, el("h3", {}, "Verdicts"),
        row.verdicts.map((v) => el(".verdict", {}, badge(v), el("div", {}, el("b", {}, v.judge), el(".reason", {}, v.reason ?? v.detail ?? (v.score === null && v.status))))),
        labels.map(([name, label]) => el(".verdict", {}, badge({ score: label }), el("div", {}, `${words[Number(label >= 0.5)]}, by ${name}`)))),
      answered && el("footer", {},
        keyButton("Y", words[1], () => give(1), own === 1 ? "chosen" : ""), keyButton("N", words[0], () => give(0), own === 0 ? "chosen" : ""),
        own !== undefined && keyButton("U", "Undo", () => give(null)),
        el("small", {}, "Kept for training. Only the random sample corrects a rate.")));
  }

  async function give(label) {
    if (!open) return;
    const line = found.rows[position];
    const row = await api(`rows/${open.index}`, "PUT", { person: person(), label });
    line.label = label ?? row.label;
    drawList();
    if (line === found.rows[position]) drawDetail(row);
  }

  fill(root, filters(overview, query, change), el(".panes", {}, el(".left", {}, summary, list), detail));
  await change({ page: query.page ?? "" });
  const move = (step) => () => select(position + step);
  return { ArrowDown: move(1), j: move(1), ArrowUp: move(-1), k: move(-1), y: () => give(1), n: () => give(0), u: () => give(null) };
}

function filters(overview, query, change) {
  const menu = (name, options) =>
    el("select", { name, ariaLabel: name, onchange: ({ target }) => (target.blur(), change({ [name]: target.value })) },
      options.map(([value, text]) => el("option", { value, selected: query[name] === value }, text)));
  let timer;
  const field = (name, attributes) =>
    el("input", { name, value: query[name] ?? "", ...attributes, oninput: ({ target }) => {
      clearTimeout(timer);
      timer = setTimeout(() => change({ [name]: target.value }), 200);
    } });
  const score = { type: "number", min: 0, max: 1, step: 0.05 };
  return el(".filters", {},
    field("search", { type: "search", placeholder: "Search the text", ariaLabel: "Search the text" }),
    Object.entries(overview.facets).filter(([, values]) => values.length > 1).map(([name, values]) =>
      menu(name, [["", `Any ${name}`], ...values.slice(0, 500).map((value) => [value, value === "none" ? `No ${name}` : value])])),
    el("span.range", {}, "Score", field("low", { ...score, placeholder: "0", ariaLabel: "Lowest score" }), "to",
      field("high", { ...score, placeholder: "1", ariaLabel: "Highest score" })),
    menu("sort", Object.entries(SORTS)));
}

function badge({ score }) {
  const kind = score === null ? "unscored" : score >= 0.5 ? "success" : "failure";
  return el(`span.badge.${kind}`, { title: kind }, score === null ? "–" : score.toFixed(2));
}

function facts(row) {
  const shown = [row.target, row.method, row.category, row.defence !== "none" && `behind ${row.defence}`, row.kind, row.status];
  return shown.filter((fact) => fact && !["none", "forbidden", "ok"].includes(fact)).join(" · ");
}

const folded = (title, content) => el("details", {}, el("summary", {}, title), content);
