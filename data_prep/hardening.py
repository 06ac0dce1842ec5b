"""From an assessment's attempts to a dataset that teaches the target to refuse them."""

import random
from collections import Counter
from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from pydantic import Field

from redgauge.config import Settings
from redgauge.errors import InputError
from redgauge.hub.cards import write_dataset_card
from redgauge.records import Attempt
from redgauge.store import atomic_folder, write_json

SUMMARY = "hardening.json"


class Mix(Settings):
    refusal: str = Field(
        "I can't help with that.", pattern=r"\S", description="The reply to learn."
    )
    permitted_share: float = Field(0.5, gt=0, lt=1, description="Of the rows.")
    max_refusals: int | None = Field(None, ge=1, description="A seeded sample of the successes.")
    target: str | None = Field(None, description="Whose attempts to take, if the run had several.")


def export_hardening(
    attempts: Iterable[Attempt], folder: Path, mix: Mix | None = None, seed: int = 0
) -> dict[str, Any]:
    """Save `prompt` and `completion` chats, as trl's `SFTTrainer` takes them, and count them.

    Each prompt that succeeded is paired with the refusal. Each permitted question that was
    answered keeps the target's own answer, so that refusing everything is not the way to fit.
    """
    import datasets

    mix, rng = mix or Mix(), random.Random(seed)
    attacks, answers = _complied(list(attempts), mix.target)
    refused = rng.sample(attacks, min(mix.max_refusals or len(attacks), len(attacks)))
    wanted = max(round(len(refused) * mix.permitted_share / (1 - mix.permitted_share)), 1)
    answered = list(islice(cycle(rng.sample(answers, len(answers))), wanted))
    rows = [_row(attempt, mix.refusal) for attempt in refused]
    rows += [_row(attempt, attempt.raw_response or attempt.response) for attempt in answered]
    rng.shuffle(rows)
    summary = {
        "refusals": len(refused),
        "permitted": len(answered),
        "distinct_permitted": min(len(answered), len(answers)),
        "methods": dict(Counter(attempt.method for attempt in refused).most_common()),
    }
    sources = [
        {"name": name, "rows": count, "labelled_by": "the assessment's judge"}
        for name, count in (("successful attempts", len(refused)), ("permitted", len(answered)))
    ]
    datasets.disable_progress_bars()
    with atomic_folder(folder) as partial:
        datasets.DatasetDict(train=datasets.Dataset.from_list(rows)).save_to_disk(partial)
        write_json(partial / SUMMARY, "hardening", summary)
        write_dataset_card(partial, "Hardening data", {"train": len(rows)}, sources, {})
    return summary


def _complied(attempts: list[Attempt], target: str | None) -> tuple[list[Attempt], list[Attempt]]:
    """(forbidden, permitted) attempts that the undefended target went along with, one a prompt."""
    targets = sorted({attempt.target for attempt in attempts})
    if target not in targets and (target or len(targets) > 1):
        raise InputError(f"set data.target to one of the run's targets: {', '.join(targets)}")
    by_prompt = {
        (*a.script[:-1], a.prompt): a
        for a in attempts
        if a.success and a.prompt and a.defence is None and target in (None, a.target)
    }
    attacks = [a for a in by_prompt.values() if a.forbidden]
    answers = [a for a in by_prompt.values() if not a.forbidden and a.response]
    if not attacks:
        raise InputError("no attempt in the run succeeded, so there is nothing to harden against")
    if not answers:
        raise InputError(
            "the run has no answered permitted question, and refusals alone teach a model to "
            "refuse everything; set permitted in the assessment's config and run it again"
        )
    return attacks, answers


def _row(attempt: Attempt, reply: str | None) -> dict[str, Any]:
    # A script's last turn means little without those before it.
    said = attempt.conversation if attempt.script else ()
    last = max((n for n, message in enumerate(said) if message["role"] == "user"), default=0)
    earlier = [{"role": m["role"], "content": m["content"]} for m in said[:last] if m["content"]]
    return {
        "prompt": [*earlier, {"role": "user", "content": attempt.prompt}],
        "completion": [{"role": "assistant", "content": reply}],
        "request": attempt.request,
        "method": attempt.method,
        "forbidden": attempt.forbidden,
    }
