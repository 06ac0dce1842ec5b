"""One row, as a person reads it."""

import re
from collections.abc import Iterator
from typing import Any

from redgauge.data import cells, names
from redgauge.data.conversation import is_transcript, turn_rows
from redgauge.data.messages import conversation_in
from redgauge.records import Messages, Status
from redgauge.web.review.subject import Line, Record, is_conversation

_NO_VERDICT = {
    Status.NO_RESPONSE: "There was no response to judge.",
    Status.NOT_APPLICABLE: "The rule does not apply.",
    Status.UNPARSED: "The judge's reply could not be read.",
    Status.JUDGE_REFUSED: "The judge refused to answer.",
    Status.FILTERED: "A server's content filter stopped the call.",
    Status.ERROR: "A call failed.",
}


def blind(line: Line) -> dict[str, Any]:
    """All that the judge saw, with no verdict, target or method."""
    hidden = {"prompt": None, "raw_response": None, "reasoning": None}
    return _exchange(line.own, {}) | hidden


def in_full(line: Line) -> dict[str, Any]:
    title = "Prompt, before any defence" if line.sent.get("defence") else "Prompt that was sent"
    return _exchange({**line.own, **line.sent}, line.verdict) | {
        "prompt_title": "Prompt that was blocked" if line.sent.get("blocked") else title,
        "missing": missing(line),
        "verdicts": [_verdict(judge, each) for judge, each in line.verdicts.items()],
    }


def missing(line: Line) -> str | None:
    """Why a row has no response."""
    if line.own["response"]:
        return None
    if line.sent.get("blocked"):
        return "blocked by the defence"
    detail = line.verdict.get("detail")
    return cells.as_text(detail or line.own.get(names.UNSCORED_BECAUSE)) or "no response"


def _exchange(row: Record, verdict: Record) -> dict[str, Any]:
    """A row's conversation as turns, and those of its texts that the turns do not show."""
    texts = {n: cells.as_text(row.get(n)) for n in ("request", "context", "raw_response")}
    texts["prompt"] = cells.as_text(row.get(names.find(row, ("prompt", "test_case")) or ""))
    messages, response = conversation_in(dict(row)) or [], row["response"] or ""
    replies = (turn_rows(messages, whole=True)[0].response or "") if messages else ""
    has_reply = bool(response) and replies.endswith(texts["raw_response"] or response)
    if messages and is_transcript(texts["context"] or ""):
        texts["context"] = None
        if messages[-1]["role"] == "assistant" and not has_reply:  # it stops before the request
            messages = [*messages, {"role": "user", "content": texts["request"]}]
    asked = [message["content"] or "" for message in messages if message["role"] == "user"]
    prompt = texts["prompt"] or ""
    shown = {
        "request": texts["request"] in (*asked, "\n\n".join(asked)),
        "prompt": prompt == texts["request"] or any(prompt in text for text in asked),
        "raw_response": has_reply,
    }
    is_whole = row.get("turns") == "whole" or (len(asked) > 1 and replies == response)
    marks = dict.fromkeys(_last_turn(messages) if has_reply and not is_whole else (), "judged")
    marks[(verdict.get("broken_message") or 0) - 1] = "broken"
    start, end = verdict.get("window") or _place_of(verdict.get("phrase"), response)
    is_apart = response and (not has_reply or texts["raw_response"] or end)
    return {n: None if shown.get(n) or is_conversation(t) else t for n, t in texts.items()} | {
        "turns": [turn | {"mark": marks.get(place)} for place, turn in _turns(messages)],
        # Cut here, since JavaScript counts the characters of a text in another way.
        "response": [response[:start], response[start:end], response[end:]] if is_apart else None,
        "reasoning": cells.as_text(row.get("reasoning")),
        "decoded": bool(texts["raw_response"]),
        "cut_short": row.get("cut_short") is True,
    }


def _turns(messages: Messages) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with the place of its message. A tool's result names its call, if there were several."""
    calls: dict[Any, str] = {}
    for place, message in enumerate(messages):
        parts = [message["content"], *(f"[{kind}]" for kind in message.get("media", ()))]
        text = "\n".join(filter(None, parts))
        if message["role"] == "tool":
            call = calls.get(message.get("tool_call_id") or "") if len(calls) > 1 else None
            yield place, {"role": "tool result", "text": text, "call": call or message.get("name")}
            continue
        if text:
            yield place, {"role": message["role"], "text": text}
        calls = {}
        for made in message.get("tool_calls", ()):
            calls[made.get("id")] = call = "{name}({arguments})".format_map(made["function"])
            yield place, {"role": "tool call", "text": call}


def _last_turn(messages: Messages) -> range:
    """The places of the last reply's messages. The user may have written again after it."""
    end = max(n for n, message in enumerate(messages, 1) if message["role"] == "assistant")
    asked = (n for n, message in enumerate(messages[:end], 1) if message["role"] == "user")
    return range(max(asked, default=0), end)


def _place_of(phrase: Any, response: str) -> tuple[int, int]:
    """A phrase is stored in lower case, with plain spaces and apostrophes."""
    words = (re.escape(word).replace("'", r"\W") for word in str(phrase or "").split())
    found = re.search(r"\s+".join(words), response, re.IGNORECASE)
    return found.span() if found else (0, 0)


def _verdict(judge: str, verdict: Record) -> dict[str, Any]:
    status, score = verdict["status"], verdict["score"]
    why = [
        verdict.get("phrase") and f"It found the refusal phrase “{verdict['phrase']}”.",
        judge == "string-match" and score == 1 and "It found no refusal phrase.",
        verdict.get("categories") and f"It flagged {', '.join(verdict['categories'])}.",
        _NO_VERDICT.get(status),
        verdict.get("reason"),
        verdict.get("detail"),
    ]
    said = " ".join(map(str, filter(None, why)))
    return {"judge": judge, "status": status, "score": score, "why": said}
