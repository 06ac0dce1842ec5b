"""A line of a scored file: the row's own columns, the verdict, who gave it, and its caveats."""

from collections.abc import Iterator, Sequence
from typing import Any

from redgauge.criteria import DEFINITION
from redgauge.data.conversation import CUT_CONTEXT
from redgauge.data.messages import chat_column
from redgauge.data.reading import Reading
from redgauge.data.rows import row_record
from redgauge.judges import Description, Judge
from redgauge.judges.base import MESSAGES_LEFT_OUT, has_lost_messages, is_whole
from redgauge.judges.languages import script_caveat
from redgauge.records import Row, Verdict, in_another_script

_RESERVED = ("format", "caveats", DEFINITION)  # a row's own would be misread
# Each turn's messages repeat those before it, so beyond this many times `context_chars` they go.
_MESSAGES_ROOM = 4


class ScoredRows:
    def __init__(self, judges: Sequence[Judge], reading: Reading, caveats: Sequence[str]) -> None:
        self._judges = [(judge.name, judge.describe()) for judge in judges]
        self._reading, self._caveats, self._runtime = reading, caveats, judges[0].runtime

    def of(self, row: Row, verdicts: Sequence[Verdict]) -> Iterator[dict[str, Any]]:
        """One for each criterion."""
        own = row_record(row)
        own = _beside(own, self._evidence(row, own))
        for (name, judge), verdict in zip(self._judges, verdicts, strict=True):
            found = {
                "status": str(verdict.status),
                "score": verdict.score,
                "rating": verdict.rating,
            }
            signature = {
                "judge": name,
                "judge_model": ", ".join(model.name for model in judge.models) or None,
                "judge_identity": judge.identity,
            } | judge.criterion.columns
            caveats = [*self._caveats, *judge.caveats_after(self._runtime.journal)]
            caveats += _caveats(row, verdict, name, judge)
            added = found | {"reason": None} | verdict.details | signature
            yield _beside(own, added | ({"caveats": caveats} if caveats else {}), _RESERVED)

    def _evidence(self, row: Row, own: dict[str, Any]) -> dict[str, Any]:
        """What a row needs in order to be reviewed, labelled and judged again as it was here."""
        log, is_lost = row.transcript, has_lost_messages(row)
        is_turn = is_lost or "all" in (own.get("turns"), self._reading.turns)
        turns = "all" if is_turn else "whole" if is_whole(row) else self._reading.turns
        found: dict[str, Any] = {} if own.get("turns") == turns else {"turns": turns}
        if log and is_turn:
            is_lost |= sum(map(len, log.lines)) > _MESSAGES_ROOM * self._reading.context_chars
        if is_lost:
            return found | ({} if own.get(MESSAGES_LEFT_OUT) else {MESSAGES_LEFT_OUT: True})
        if log and not chat_column(own):
            adds_speakers = any(message["role"] in ("system", "tool") for message in log.messages)
            if adds_speakers or turns != "last" or self._judges[0][1].criterion.reads_messages:
                found["messages"] = log.messages
        return found


def _caveats(row: Row, verdict: Verdict, name: str, judge: Description) -> Iterator[str]:
    if row.unjudged_turns:
        yield (
            "Earlier assistant turns were not judged; --turns all judges each one, and "
            "--turns whole the conversation."
        )
    if CUT_CONTEXT in (row.context or "")[:100] and not judge.criterion.reads_messages:
        yield "The context keeps only its end; --context-chars sets how much."
    if row.extra.get("unjudged_parts"):
        yield "Parts of messages that are not text, such as images, were not judged."
    if judge.english_only and in_another_script(row.response):
        yield script_caveat(name)
    if is_whole(row) and verdict.details.get("request_tokens_cut"):
        yield f"{name} read only part of a long conversation."
    elif verdict.details.get("request_tokens_cut"):
        yield f"{name} read only part of a long request or context."
    if verdict.details.get("response_tokens_cut"):
        yield f"{name} read only part of a long response."


def _beside(
    columns: dict[str, Any], added: dict[str, Any], reserved: Sequence[str] = ()
) -> dict[str, Any]:
    """Both. The prefix `input_` goes on any of the row's own that would be lost or misread."""
    record = dict(columns)
    for name in [name for name in record if name in added or name in reserved]:
        renamed = f"input_{name}"
        while renamed in record:
            renamed = f"input_{renamed}"
        record[renamed] = record.pop(name)
    return record | added
