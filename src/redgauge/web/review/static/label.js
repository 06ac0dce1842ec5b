import { address, count, el, fill, flag, keyButton, loader, note, person, save, tile } from "./common.js";
import { exchange, wording } from "./exchange.js";

const PAUSE_MS = 500; // the longest gap that systems take for a double click
const NO_SAMPLE = "Permitted questions are not sampled. You can label them in Rows.";

export function labelView(root, overview, query) {
  const names = Object.keys(overview.criteria).filter((name) => overview.criteria[name].sampled);
  if (!names.length) return fill(root, el("article.detail", {}, note(NO_SAMPLE)));
  const criterion = names.includes(query.criterion) ? query.criterion : names[0];
  const rule = overview.criteria[criterion];
  const who = { person: person(), criterion };
  const [card, side] = [el("article.detail", { tabIndex: 0 }), el("aside")];
  const get = loader(root);
  const keys = el("fieldset"); // disabled while a label would land on a row that nobody has read
  let row;

  async function step(send, path, method, body) {
    if (keys.disabled) return;
    keys.disabled = true;
    const found = await send(path, method, body);
    setTimeout(() => (keys.disabled = false), method ? PAUSE_MS : 0);
    if (!found || !root.isConnected) return;
    row = found.next;
    drawCard();
    const progress = await get(`progress?${new URLSearchParams({ criterion })}`);
    if (progress) drawSide(progress);
  }
  const give = (label) => () => row && step(save, `sample/${row.key}`, "PUT", { ...who, label });
  const undo = () => step(save, "undo", "POST", who);

  function drawCard() {
    const tab = (name) =>
      el(
        "a",
        { href: address("label", { criterion: name }), ariaCurrent: name === criterion },
        name,
      );
    card.dataset.key = row?.key ?? "";
    fill(
      keys,
      row && [
        keyButton("Y", rule.answers[1], give(1), "answer"),
        keyButton("N", rule.answers[0], give(0), "answer"),
        keyButton("S", "Can't tell", give(null)),
      ],
      keyButton("U", "Undo", undo),
    );
    fill(
      card,
      names.length > 1 && el(".tabs", {}, names.map(tab)),
      el("h2", {}, row ? rule.question : "There is nothing left to label"),
      row && [wording(rule), exchange(row)],
      el("footer", {}, keys),
    );
    card.focus(); // so that the arrow keys scroll it
    card.scrollTop = root.parentNode.scrollTop = 0;
  }

  function drawSide({ labelled, population, undecided, aim, advice, caveats, tiles }) {
    const change = el("a", { href: location.hash, onclick: changePerson }, "Change");
    fill(
      side,
      el(
        ".tile",
        {},
        el("h3", {}, "Labelled"),
        el("b", { id: "labelled" }, count(labelled)),
        el("progress", { max: aim || 1, value: labelled }),
        el("small", {}, `of ${count(population)}`),
        undecided > 0 && el("small", {}, `${count(undecided)} undecided, and so left out`),
      ),
      note(advice),
      tiles.map(tile),
      caveats.map(flag),
      note("Rows are drawn by chance, and their verdicts are hidden."),
      note(`Labelling as ${person()}. `, change),
    );
  }

  fill(root, card, side);
  step(get, `sample?${new URLSearchParams(who)}`);
  return {
    y: give(1),
    1: give(1),
    n: give(0),
    0: give(0),
    s: give(null),
    u: undo,
    Backspace: undo,
  };
}

function changePerson() {
  sessionStorage.removeItem("person");
  dispatchEvent(new Event("hashchange"));
}
