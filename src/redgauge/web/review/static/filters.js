// The bar above the rows. No control is redrawn or loses the focus while someone types in it,
// since the next letter would then be taken for a label.
import { el, menu, titleOf } from "./common.js";

const SORTS = {
  order: "In order",
  disagreement: "Disagreement",
  highest: "Highest score",
  lowest: "Lowest score",
};
const MENUS_AT_FIRST = 4;
const NOT_COLUMNS = ["search", "low", "high", "sort", "page"];

export function filters({ columns, facets }, query, change) {
  function field(name, attributes) {
    let timer;
    function oninput({ target }) {
      clearTimeout(timer);
      timer = setTimeout(() => change({ [name]: target.value }), 200);
    }
    return el("input", { name, value: query[name] ?? "", oninput, ...attributes });
  }

  function control(name) {
    // A column with too many values for a menu has no facet.
    if (!Object.hasOwn(facets, name))
      return field(name, { placeholder: `${name} is…`, ariaLabel: name });
    // A link from a rate may choose several values at once.
    const linked = query[name];
    const chosen = Array.isArray(linked) ? linked.join(", ") : linked;
    const values = new Set([...facets[name], chosen].filter(Boolean));
    const title = titleOf(name);
    const options = [["", `Any ${title}`], ...[...values].map((v) => [v, `${title}: ${v}`])];
    return menu(name, options, chosen, (v) => change({ [name]: v === chosen ? linked : v }));
  }

  const first = columns.filter((name) => facets[name]).slice(0, MENUS_AT_FIRST);
  const inAddress = Object.keys(query).filter((name) => !NOT_COLUMNS.includes(name));
  const all = [...new Set([...columns, ...inAddress])];
  const controls = new Map(all.map((name) => [name, control(name)]));
  const others = all.filter((name) => !first.includes(name) && !Object.hasOwn(query, name));
  for (const name of others) controls.get(name).hidden = true;
  const more = menu(
    "more",
    [["", "Filter by…"], ...others.map((n) => [n, titleOf(n)])],
    "",
    (name) => {
      more.value = "";
      controls.get(name).hidden = false;
      controls.get(name).focus();
    },
  );

  const score = { type: "number", min: 0, max: 1, step: 0.05 };
  return el(
    ".filters",
    {},
    field("search", { type: "search", placeholder: "Search", ariaLabel: "Search the text" }),
    [...controls.values()],
    others.length > 0 && more,
    el(
      "span.range",
      {},
      "Score",
      field("low", { ...score, placeholder: "0", ariaLabel: "Lowest score" }),
      "to",
      field("high", { ...score, placeholder: "1", ariaLabel: "Highest score" }),
    ),
    menu("sort", Object.entries(SORTS), query.sort, (sort) => change({ sort })),
  );
}
