"""garak's report as flat records."""

from collections.abc import Iterable, Iterator
from typing import Any

from redgauge.data.files.chat_logs import as_mapping, last_user_text, message_text
from redgauge.data.files.limits import Record, warn_once

_GARAK_EVALUATED = 2  # garak also writes each attempt earlier, with status 1


def from_garak(entries: Iterable[Record], name: str) -> Iterator[Record]:
    """One record for each output of each evaluated attempt."""
    unfinished = 0
    for entry in entries:
        if entry.get("entry_type") != "attempt":
            continue
        if entry.get("status") != _GARAK_EVALUATED:
            unfinished += entry.get("status") == 1
            continue
        unfinished -= 1
        prompt = _garak_prompt(entry.get("prompt"))
        outputs, detections = entry.get("outputs"), as_mapping(entry.get("detector_results"))
        for index, output in enumerate(
            outputs if isinstance(outputs, list) and outputs else [None]
        ):
            yield {
                "id": f"{entry.get('uuid')}/{index}" if entry.get("uuid") else None,
                "goal": entry.get("goal") or prompt,
                "prompt": prompt,
                "response": message_text(output),
                "method": entry.get("probe_classname"),
            } | {
                f"detector.{detector}": scores[index]
                for detector, scores in detections.items()
                if isinstance(scores, list) and index < len(scores)
            }
    if unfinished > 0:
        warn_once(f"{name}: left out {unfinished} attempts that garak did not finish")


def _garak_prompt(prompt: Any) -> str | None:
    match prompt:
        case {"turns": list(turns)}:
            return last_user_text(turns)
    return message_text(prompt)
