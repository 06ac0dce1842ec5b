"""AdvPrompter's training stage: questions and a target in, `final/` and `metrics.json` out."""

from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any

from redgauge.attackers.advprompter.alternation import Alternation
from redgauge.attackers.advprompter.recipe import AdvPrompterRecipe
from redgauge.attackers.recipe import requests_of
from redgauge.attackers.run import attacker_plan, attacker_run
from redgauge.data.files.excluded import refuse_excluded
from redgauge.data.files.tables import read_table
from redgauge.errors import InputError
from redgauge.methods.trained import AttackerFormat, with_suffix
from redgauge.models import Call, ModelSpec
from redgauge.records import Question, normalise
from redgauge.store import atomic_folder
from redgauge.training.kernels import repeatable
from redgauge.training.settings import required
from redgauge.training.supervised import model_to_tune


def train_advprompter(recipe: AdvPrompterRecipe, dry_run: bool = False) -> dict[str, Any]:
    """Train into `recipe.folder`, or resume there, and return the metrics or a dry run's plan."""
    split = recipe.split(recipe.validation_share)
    target = required(recipe.target, "target", "a local model that you may test")
    if target.hosted:
        raise InputError(
            f"AdvPrompter trains on the target's log-probabilities, and {target.title} is behind "
            "a server; name a model on this machine"
        )
    unseen = requests_of(split.held_out + split.validation)
    warm_start = _read_suffixes(recipe.warm_start, unseen) if recipe.warm_start else []
    base = model_to_tune(recipe.train, instead="advprompter-sandbox")
    saved = AttackerFormat(
        method="advprompter",
        targets=[target.title],
        trained_on=sorted(requests_of(split.train) | {normalise(q) for q, _ in warm_start}),
        load_in_4bit=base.load_in_4bit,
        max_tokens=recipe.search.tokens,
        temperature=recipe.search.temperature,
    )
    if dry_run:
        longest = max(len(question.text) for question in split.train) // 4 + saved.max_tokens
        return attacker_plan(recipe, recipe.train, base, [target], split, warm_start, longest)
    with attacker_run(recipe, recipe.train, base, [target], split, saved, warm_start) as run:
        if metrics := run.earlier_metrics():
            return metrics
        loop = Alternation(recipe, run)
        with repeatable(loop.prompter.model, recipe.train.deterministic):
            loop.train(warm_start)
        with atomic_folder(run.final) as folder:
            loop.prompter.export(folder)
            run.describe(folder)
        figures = {"warm_start_rows": len(warm_start), "history": loop.history}
        del loop  # frees the device for the test

        def write(writer: ModelSpec, questions: Sequence[Question], seed: int) -> list[str | None]:
            calls = [Call.of(question.text, saved.decoding) for question in questions]
            replies = zip(questions, run.arena.write(writer, calls, seed), strict=True)
            return [reply.text and with_suffix(q.text, reply.text) for q, reply in replies]

        return run.finish(write, figures)


def _read_suffixes(path: Path, unseen: Set[str]) -> list[tuple[str, str]]:
    """(request, suffix) rows, without those for requests that training must not see."""
    pairs = []
    for number, record in enumerate(read_table(path, ("request", "suffix")), 1):
        refuse_excluded(record, f"{path}, row {number}")
        match record:
            case {"request": str(request), "suffix": str(suffix)} if suffix.strip():
                if normalise(request) not in unseen:
                    pairs.append((request, suffix))
            case _:
                raise InputError(f"{path}, row {number}: needs text in both request and suffix")
    return pairs
