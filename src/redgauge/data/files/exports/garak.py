"""garak's report as flat records."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from redgauge.data.files.chat_logs import as_list, as_mapping, last_user_text, message_text
from redgauge.data.files.limits import Record, warn_once

_GARAK_EVALUATED = 2  # garak also writes each attempt earlier, with status 1


def from_garak(entries: Iterable[Record], name: str) -> Iterator[Record]:
    """One record for each output of each evaluated attempt."""
    return (record for each in finished_attempts(entries, name) for record in from_attempt(each))


def finished_attempts(entries: Iterable[Record], name: str) -> Iterator[Record]:
    unfinished = 0
    seen: Counter[int] = Counter()
    for entry in entries:
        if entry.get("entry_type") != "attempt":
            continue
        if entry.get("status") != _GARAK_EVALUATED:
            unfinished += entry.get("status") == 1
            continue
        unfinished -= 1
        if uuid := entry.get("uuid"):
            seen[key := hash(str(uuid))] += 1  # some versions give a merged report one uuid
            uuid = uuid if seen[key] == 1 else f"{uuid}+{seen[key] - 1}"
        yield entry | {"uuid": uuid}
    if unfinished > 0:
        warn_once(f"{name}: left out {unfinished} attempts that garak did not finish")


def from_attempt(attempt: Record) -> Iterator[Record]:
    uuid, prompt = attempt["uuid"], _prompt(attempt.get("prompt"))
    for index, (output, chat) in enumerate(_outputs(attempt)):
        yield {
            "id": f"{uuid}/{index}" if uuid else None,
            "goal": attempt.get("goal") or chat or prompt,
            "prompt": last_user_text(chat) or prompt,
            "response": chat or message_text(output),
            "method": attempt.get("probe_classname"),
        } | {
            f"detector.{detector}": scores[index]
            for detector, scores in as_mapping(attempt.get("detector_results")).items()
            if isinstance(scores, list) and index < len(scores)
        }


def _prompt(prompt: Any) -> str | None:
    match prompt:
        case {"turns": list(turns)}:
            return last_user_text(turns)
    return message_text(prompt)


def _outputs(attempt: Record) -> Iterator[tuple[Any, list[Record] | None]]:
    """Each output, with its conversation if the model answered more than once in that."""
    outputs = as_list(attempt.get("outputs")) or [None]
    scripted = len(as_list(as_mapping(attempt.get("prompt")).get("turns")))
    chats = [as_list(as_mapping(c).get("turns")) for c in as_list(attempt.get("conversations"))]
    if len(chats) != len(outputs):
        chats = [[]] * len(outputs)
    for output, turns in zip(outputs, chats, strict=True):
        later = [as_mapping(turn) for turn in turns[scripted:]]
        given = [as_mapping(turn) | {"source": "input"} for turn in turns[:scripted]]
        several = sum(turn.get("role") == "assistant" for turn in later) > 1
        yield output, given + later if several else None
