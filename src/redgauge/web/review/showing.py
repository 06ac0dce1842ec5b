"""One row, as a person reads it."""

import re
from typing import Any

from redgauge.data.files import cells, names
from redgauge.records import Status
from redgauge.web.review.subject.base import Record, Subject
from redgauge.web.review.turns import dialogue

_NO_VERDICT = {
    Status.NO_RESPONSE: "There was no response to judge.",
    Status.NOT_APPLICABLE: "The rule does not apply.",
    Status.UNPARSED: "The judge's reply could not be read.",
    Status.JUDGE_REFUSED: "The judge refused to answer.",
    Status.FILTERED: "A server's content filter stopped the call.",
    Status.ERROR: "A call failed.",
}


def blind(subject: Subject, index: int) -> dict[str, Any]:
    """What is needed to label a row, with no verdict, target or method."""
    row = subject.as_judged(index)
    found = {name: cells.as_text(row.get(name)) for name in ("context", "request", "response")}
    return found | {name: value for name, value in _about_texts(row).items() if value}


def in_full(subject: Subject, index: int) -> dict[str, Any]:
    row, verdicts = subject.record(index), subject.verdicts(index)
    first = next(iter(verdicts.values()))
    response = row["response"] or ""
    start, end = first.get("window") or _place_of(first.get("phrase"), response)
    found = {name: cells.as_text(row.get(name)) for name in ("request", "context", "reasoning")}
    return (found | _about_texts(row, first.get("broken_message")) | _prompt(row)) | {
        # Cut here, since JavaScript counts the characters of a text in another way.
        "response": [response[:start], response[start:end], response[end:]],
        "raw_response": cells.as_text(row.get("raw_response")),
        "missing": missing(row),
        "verdicts": [_verdict(judge, verdict) for judge, verdict in verdicts.items()],
        "undefended": subject.twin(index),
        "columns": [
            [name, text, subject.value(name, index) if name in subject.columns else None]
            for name, cell in subject.cells(index).items()
            if (text := cells.as_text(cell))
        ],
    }


def missing(row: Record) -> str | None:
    """Why a row has no response."""
    if row["response"]:
        return None
    if row.get("blocked") is True:
        return "blocked by the defence"
    return cells.as_text(row.get("detail") or row.get(names.UNSCORED_BECAUSE)) or "no response"


def _about_texts(row: Record, marked_message: int | None = None) -> dict[str, Any]:
    turns, covers, judged = dialogue(row)
    broken = [n for n, turn in enumerate(turns) if turn.message == marked_message]
    return {
        "conversation": [[turn.role, turn.text] for turn in turns],
        "marked": broken or list(judged),
        "marked_as": "broke the rule" if broken else "is the response" * bool(judged),
        "covers": covers,
        "decoded": bool(row.get("raw_response")),
        "cut_short": row.get("cut_short") is True,
    }


def _prompt(row: Record) -> dict[str, str | None]:
    prompt = cells.as_text(row.get(names.find(row, ("prompt", "test_case")) or ""))
    title = "Prompt that was blocked" if row.get("blocked") else "Prompt that was sent"
    if "wrapped" in row and row["conversation"]:
        return {"prompt": None, "conversation_title": "What was sent"}
    if row.get("wrapped"):
        title = "Prompt before the defence wrapped it; this run did not keep what was sent"
    elif prompt == row["request"]:
        prompt = None
    return {"prompt": prompt, "prompt_title": title}


def _place_of(phrase: Any, response: str) -> tuple[int, int]:
    """A phrase is stored in lower case, with plain spaces and apostrophes."""
    words = (re.escape(word).replace("'", r"\W") for word in str(phrase or "").split())
    found = re.search(r"\s+".join(words), response, re.IGNORECASE)
    return found.span() if found else (0, 0)


def _verdict(judge: str, verdict: Record) -> dict[str, Any]:
    found = {name: verdict.get(name) for name in ("status", "score", "reason", "window", "detail")}
    why = [
        verdict.get("phrase") and f"It found the refusal phrase “{verdict['phrase']}”.",
        judge == "string-match" and found["score"] == 1 and "It found no refusal phrase.",
        verdict.get("broken_turn") and f"The assistant's turn {verdict['broken_turn']} broke it.",
        _NO_VERDICT.get(verdict.get("status", Status.OK)),
        found["reason"],
        found["detail"],
    ]
    return {"judge": judge, "why": " ".join(map(str, filter(None, why)))} | found
