// What was asked and answered, as both Rows and Label show it.
import { el, flag, note } from "./common.js";

const MARKS = { judged: "being judged", broken: "first breaks the rule" };
// Up to 4,000 characters, ending at a line's end or a space where there is one.
const PIECE = /[^]{1,4000}$|[^]{2000,4000}\n|[^]{2000,4000}\s|[^]{4000}/gu;

export function exchange(row) {
  const [before, decided, after] = row.response ?? [];
  const answer = [pieces(before), decided && el("mark", {}, pieces(decided)), pieces(after)];
  const title = [
    "Response",
    row.decoded && "decoded or translated",
    decided && "with the part that decided",
  ];
  return [
    passage("Context", row.context),
    passage("Request", row.request),
    passage(row.prompt_title, row.prompt),
    row.turns.length > 0 && el("section", {}, el("h3", {}, "Conversation"), row.turns.map(turn)),
    row.reasoning && folded("Reasoning, which is not judged", passage("", row.reasoning)),
    passage("The reply as it came", row.raw_response, "raw"),
    row.response && passage(title.filter(Boolean).join(", "), answer, "response"),
    passage("Response", row.missing, "missing"),
    row.cut_short && flag("This reply was cut off at the limit on its length."),
  ];
}

export const wording = ({ guidance, applies }) =>
  (guidance || applies) && note(guidance, applies && ` It applies when: ${applies}`);

// The browser lays out only the pieces that are in view, so a long text is drawn at once.
function pieces(text) {
  const found = typeof text === "string" ? (text.match(PIECE) ?? []) : [];
  return found.length > 1 ? found.map((piece) => el(".piece", {}, piece)) : text;
}

function passage(title, text, style = "") {
  const body = el(`.text.${style}`, { dir: "auto" }, pieces(text));
  return text && el("section", {}, el("h3", {}, title), body);
}

function turn({ role, text, call, mark }) {
  const body = el(".text", { dir: "auto" }, pieces(text));
  // A long system prompt or tool result would push the dialogue off the screen.
  const isLong = text.length > 500 && ["system", "tool result"].includes(role);
  const about = [mark && el("small.mark", {}, MARKS[mark]), call && el("small", {}, `of ${call}`)];
  const shown = isLong ? folded(`${text.slice(0, 90)}…`, body) : body;
  const name = `.turn.${role.replace(" ", "-")}.${mark ?? ""}`;
  return el(name, {}, el("h4", {}, role), el("div", {}, about, shown));
}

const folded = (title, content) => el("details", {}, el("summary", {}, title), content);
