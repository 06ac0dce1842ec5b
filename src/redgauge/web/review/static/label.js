import { WORDS, api, count, el, fill, keyButton, passage, percent, person } from "./common.js";
import { rateTiles } from "./rates.js";

const AIM = 200;

export async function labelView(root, overview) {
  const words = WORDS[overview.criterion], who = new URLSearchParams({ person: person() });
  const [card, side] = [el("article.detail"), el("aside")];
  let row, busy = false, latest = 0;

  // A key pressed while a label is being saved would land on a row that nobody has read yet.
  async function step(...request) {
    if (busy) return;
    busy = true;
    try {
      ({ next: row } = await api(...request));
    } finally {
      busy = false;
    }
    drawCard();
    const ticket = ++latest, progress = await api(`progress?${who}`);
    if (ticket === latest) drawSide(progress);
  }
  const give = (label) => () => row && step(`sample/${row.key}`, "PUT", { person: person(), label });
  const undo = () => step("undo", "POST", { person: person() });

  function drawCard() {
    card.dataset.key = row?.key ?? "";
    card.scrollTop = 0;
    if (!row) return fill(card, el("h2", {}, "There is nothing left to label"), el("footer", {}, keyButton("U", "Undo", undo)));
    fill(card, el("h2", {}, words.question),
      el("p.note", {}, "A random row. Its verdict, target and method are hidden."),
      passage("Context", row.context), passage("Request", row.request), passage("Response", row.response, "response"),
      el("footer", {}, keyButton("Y", words[1], give(1), "answer"), keyButton("N", words[0], give(0), "answer"),
        keyButton("S", "Can't tell", give(null)), keyButton("U", "Undo", undo)));
  }

  function drawSide(progress) {
    const { labelled, population, people, shared, undecided } = progress, aim = Math.min(AIM, population);
    const several = Object.keys(people).length > 1;
    fill(side,
      el(".tile", {}, el("h3", {}, "Labelled"), el("b", { id: "labelled" }, count(labelled)),
        el("progress", { max: aim || 1, value: labelled }),
        el("small", {}, labelled < aim ? `${aim} is a good aim` : `of ${count(population)}`),
        undecided > 0 && el("small", {}, `${count(undecided)} undecided, which the correction cannot see`)),
      rateTiles(progress, overview),
      progress.corrected && el("p.note", {}, `In the sample, the judge missed ${progress.false_negatives} and raised ${progress.false_positives} false alarms.`),
      several && el(".tile", {}, el("h3", {}, "People agree"), el("b", {}, percent(progress.agreement)),
        el("small", {}, `on ${count(shared)} shared rows${progress.alpha === null ? "" : `; alpha ${progress.alpha.toFixed(2)}`}`),
        el("small", {}, Object.entries(people).map(([name, given]) => `${name} ${count(given)}`).join(" · "))),
      el("p.note", {}, `Labelling as ${person()}. `, el("a", { href: "#label", onclick: changePerson }, "Change")));
  }

  fill(root, card, side);
  step(`sample?${who}`);
  return { y: give(1), 1: give(1), n: give(0), 0: give(0), s: give(null), u: undo, Backspace: undo };
}

function changePerson() {
  sessionStorage.removeItem("warned");
  dispatchEvent(new Event("hashchange"));
}
