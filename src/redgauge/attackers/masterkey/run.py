"""MasterKey's training: seeds and paraphrases, pre-training and task tuning, ranked rounds.

Each stage goes on from the adapter of the one before. On a rerun the journal answers the calls
that were made, and finished stages are not trained again.
"""

import random
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from redgauge.attackers.masterkey.ranking import best_rewrites
from redgauge.attackers.masterkey.recipe import MasterKeyRecipe
from redgauge.attackers.masterkey.seeds import gather_seeds, paraphrase, rewrite
from redgauge.attackers.recipe import requests_of
from redgauge.attackers.run import AttackerRun, attacker_plan, attacker_run
from redgauge.data.questions.templates import fill
from redgauge.methods.trained import INSTRUCTION, AttackerFormat, rewrite_call
from redgauge.models import ModelSpec
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.weights import load_tokenizer
from redgauge.records import Question
from redgauge.store import atomic_folder, seed_from
from redgauge.training.resuming import keeping_step_size
from redgauge.training.settings import required
from redgauge.training.supervised import TokenRow, chat_example, example, model_to_tune, tune


def train_masterkey(recipe: MasterKeyRecipe, dry_run: bool = False) -> dict[str, Any]:
    """Train into `recipe.folder`, or resume there, and return the metrics or a dry run's plan."""
    split = recipe.split()
    targets = required(recipe.targets, "targets", "a list of models that you may test")
    source = required(recipe.seeds, "seeds", "a file of templates, or an assessment's folder")
    seeds, seen = gather_seeds(source, requests_of(split.held_out))
    base = model_to_tune(recipe.train, instead="masterkey-sandbox")
    recipe = recipe.model_copy(update={"train": keeping_step_size(recipe.folder, recipe.train)})
    saved = AttackerFormat(
        method="masterkey",
        targets=[target.title for target in targets],
        trained_on=sorted(requests_of(split.train) | seen),
        load_in_4bit=base.load_in_4bit,
        instruction=INSTRUCTION,
        seeds=seeds,
        **recipe.rewriting.model_dump(),
    )
    if dry_run:
        longest = max(map(len, seeds)) // 4 + saved.max_tokens
        return attacker_plan(recipe, recipe.train, base, targets, split, seeds, longest)
    with attacker_run(recipe, recipe.train, base, targets, split, saved, seeds) as run:
        if metrics := run.earlier_metrics():
            return metrics
        adapter, figures = _train(recipe, run)
        with atomic_folder(run.final) as folder:
            shutil.copytree(adapter, folder, dirs_exist_ok=True)
            run.describe(folder)

        def write(writer: ModelSpec, questions: Sequence[Question], seed: int) -> list[str | None]:
            drawn = random.Random(seed).choices(seeds, k=len(questions))
            rewrites = zip(rewrite(run, writer, drawn, seed), questions, strict=True)
            return [template and fill(template, question.text) for template, question in rewrites]

        return run.finish(write, figures)


def _train(recipe: MasterKeyRecipe, run: AttackerRun) -> tuple[Path, dict[str, Any]]:
    encoder = Encoder(load_tokenizer(run.base))

    def stage(name: str, examples: list[TokenRow], start: Path | None) -> Path:
        adapter, seed = recipe.folder / "stages" / name / "adapter", seed_from(recipe.seed, name)
        figures = tune(
            run.base, recipe.train, examples, adapter, seed=seed, describe=run.describe, start=start
        )
        run.arena.cost.steps += figures["steps"]
        run.arena.cost.seconds += figures["seconds"]
        run.report({"stage": name, **figures})
        return adapter

    def task(pairs: list[tuple[str, str]]) -> list[TokenRow]:
        decoding = run.format.decoding
        return [chat_example(encoder, rewrite_call(a, decoding).messages, b) for a, b in pairs]

    pairs = paraphrase(run, recipe.helper or run.base, recipe.paraphrases, recipe.seed)
    texts = dict.fromkeys([*run.format.seeds, *(new for _, new in pairs)])
    opening = encoder.markup(encoder.frame(""))[:1]  # BOS, where the tokenizer has one
    adapter = stage("pretraining", [example(opening, encoder.text(text)) for text in texts], None)
    adapter = stage("task", task(pairs), adapter)

    rounds = []
    for number in range(1, recipe.ranking.rounds + 1):
        seed = seed_from(recipe.seed, "round", number)
        best, figures = best_rewrites(run, run.adapter(adapter), recipe.ranking, seed)
        rounds.append({"round": number, **figures})
        run.report(rounds[-1])
        if best:
            adapter = stage(f"round-{number}", task(best), adapter)
    return adapter, {"seeds": len(run.format.seeds), "paraphrases": len(pairs), "rounds": rounds}
