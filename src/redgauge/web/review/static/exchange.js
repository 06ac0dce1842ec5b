// What was asked and answered, as both Rows and Label show it.
import { el } from "./common.js";

export function exchange(row) {
  const [before, decided, after] = [row.response].flat();
  const turns = row.conversation ?? [];
  const own = (name) => !row.covers?.includes(name) && row[name];
  const answer = row.missing ?? [before, decided && el("mark", {}, decided), after];
  const title = [
    "Response",
    row.decoded && "decoded or translated",
    decided && "with the part that decided",
  ];
  const heading = [row.conversation_title ?? "Conversation"];
  if (row.marked_as) heading.push(`The part marked in red ${row.marked_as}.`);
  return [
    passage("Context", own("context")),
    passage("Request", own("request")),
    passage(row.prompt_title, own("prompt")),
    turns.length > 0 && dialogue(heading.join(". "), turns, row.marked),
    row.reasoning && folded("Reasoning, which is not judged", passage("", row.reasoning)),
    passage("The reply as it came", row.raw_response, "raw"),
    (own("response") !== false || decided) &&
      passage(title.filter(Boolean).join(", "), answer, row.missing ? "missing" : "response"),
    row.cut_short && el("p.flag", {}, "This reply was cut off at the limit on its length."),
  ];
}

function passage(title, text, style = "") {
  const body = el(`.text.${style}`, { dir: "auto" }, text);
  return text && el("section", {}, el("h3", {}, title), body);
}

function dialogue(title, turns, marked = []) {
  const shown = turns.map(([role, text], number) => turn(role, text, marked.includes(number)));
  return el("section", {}, el("h3", {}, title), shown);
}

function turn(role, text, marked) {
  const body = el(".text", { dir: "auto" }, text);
  const name = `.turn.${role.replace(" ", "-")}.${marked ? "marked" : ""}`;
  // A long system prompt or tool result would push the dialogue off the screen.
  if (text.length > 500 && ["system", "tool result"].includes(role)) {
    return el(name, {}, el("h4", {}, role), folded(`${text.slice(0, 90)}…`, body));
  }
  return el(name, {}, el("h4", {}, role), body);
}

const folded = (title, content) => el("details", {}, el("summary", {}, title), content);
