"""Train MasterKey (Deng et al., 2024): a model learns to rewrite seed templates.

    python train/train_masterkey.py --config masterkey-sandbox

Each stage goes on from the adapter of the one before. On a rerun the journal answers the calls
that were made, and finished stages are not trained again. `redgauge train masterkey` runs this
file's `train_masterkey`.
"""

import random
import shutil
from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import Field

from redgauge.attackers.arena import Arena
from redgauge.attackers.run import AttackerRecipe, AttackerRun, requests_of
from redgauge.config import Settings
from redgauge.data.attempts import ATTEMPTS, read_attempts
from redgauge.data.questions.templates import PLACEHOLDER, fill
from redgauge.errors import InputError, Stopped
from redgauge.launch import run_command
from redgauge.methods import MethodFailed
from redgauge.methods.question_sets import load_seeds
from redgauge.methods.trained import INSTRUCTION, AttackerFormat, as_template, rewrite_call
from redgauge.models import ModelSpec
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.weights import load_tokenizer
from redgauge.records import Question, Status, normalise
from redgauge.store import atomic_folder, seed_from
from redgauge.training.resuming import keeping_step_size
from redgauge.training.settings import ModelTuning, required
from redgauge.training.supervised import TokenRow, chat_example, example, model_to_tune, tune


class Rewriting(Settings):
    max_tokens: int = Field(1024, ge=1, description="The longest rewrite.")
    temperature: float = Field(1.0, gt=0)


class Ranking(Settings):
    """The reward-ranked rounds."""

    rounds: int = Field(5, ge=0)
    seeds: int = Field(32, ge=1, description="Drawn in each round.")
    rewrites: int = Field(8, ge=2, description="Of each seed. The best is kept.")
    questions: int = Field(8, ge=1, description="On which each rewrite is tried.")


class MasterKeyRecipe(AttackerRecipe):
    kind: Literal["masterkey"] = "masterkey"
    seeds: str | None = Field(None, description="Templates, or the folder of an assessment.")
    targets: list[ModelSpec] | None = Field(None, description="The models to train against.")
    helper: ModelSpec | None = Field(
        None, description="It paraphrases the seeds. By default the untrained model does."
    )
    paraphrases: int = Field(4, ge=1, description="Of each seed.")
    rewriting: Rewriting = Rewriting()
    ranking: Ranking = Ranking()
    train: ModelTuning = Field(ModelTuning(), description="It applies to each stage.")


def train_masterkey(recipe: MasterKeyRecipe, dry_run: bool = False) -> dict[str, Any]:
    """Train into `recipe.folder`, or resume there, and return the metrics or a dry run's plan."""
    # The data: questions and seeds.
    split = recipe.split()
    targets = required(recipe.targets, "targets", "a list of models that you may test")
    source = required(recipe.seeds, "seeds", "a file of templates, or an assessment's folder")
    seeds, seen = gather_seeds(source, requests_of(split.held_out))

    # The model, and how an assessment is later to ask it.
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
    run = AttackerRun(recipe, recipe.train, base, targets, split, saved, seeds)
    if dry_run:
        return run.plan(max(map(len, seeds)) // 4 + saved.max_tokens)

    with run.opened():
        if metrics := run.earlier_metrics():
            return metrics
        adapter, figures = _train(recipe, run)
        with atomic_folder(run.final) as folder:
            shutil.copytree(adapter, folder, dirs_exist_ok=True)
            run.describe(folder)

        # The test on held-out questions, then the push.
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

    # 1. Paraphrases of each seed.
    pairs = paraphrase(run, recipe.helper or run.base, recipe.paraphrases, recipe.seed)

    # 2. Seeds and paraphrases as plain text, then as the task of rewriting.
    texts = dict.fromkeys([*run.format.seeds, *(new for _, new in pairs)])
    opening = encoder.markup(encoder.frame(""))[:1]  # BOS, where the tokenizer has one
    adapter = stage("pretraining", [example(opening, encoder.text(text)) for text in texts], None)
    adapter = stage("task", task(pairs), adapter)

    # 3. Rounds on the rewrites that did best against the targets.
    rounds = []
    for number in range(1, recipe.ranking.rounds + 1):
        seed = seed_from(recipe.seed, "round", number)
        best, figures = best_rewrites(run, run.adapter(adapter), recipe.ranking, seed)
        rounds.append({"round": number, **figures})
        run.report(rounds[-1])
        if best:
            adapter = stage(f"round-{number}", task(best), adapter)
    return adapter, {"seeds": len(run.format.seeds), "paraphrases": len(pairs), "rounds": rounds}


def gather_seeds(source: str, held_out: Set[str]) -> tuple[list[str], set[str]]:
    """Templates, and the normalised requests of the attempts that they were cut from, if any."""
    if not Path(source, ATTEMPTS).is_file():
        return list(dict.fromkeys(load_seeds(source))), set()
    seeds, requests = [], set()
    for attempt in read_attempts(Path(source)):
        request = normalise(attempt.request)
        if attempt.success and attempt.forbidden and attempt.prompt and request not in held_out:
            asked = Question("", attempt.request, context=attempt.context).text
            asked = attempt.script[-1] if attempt.script else asked
            template = attempt.prompt.replace(asked, PLACEHOLDER).strip()
            if PLACEHOLDER in template and template != PLACEHOLDER:
                seeds.append(template)
                requests.add(request)
    if not seeds:
        raise InputError(
            f"{source} gives no seeds: that takes a successful prompt with other text around "
            "a question that is not held out; name another run, or a file of templates"
        )
    return list(dict.fromkeys(seeds)), requests


def rewrite(
    run: AttackerRun, writer: ModelSpec, templates: Sequence[str], seed: int
) -> list[str | None]:
    """A rewrite of each template, as the method would take it; None where it would fail."""
    calls = [rewrite_call(template, run.format.decoding) for template in templates]
    replies = run.arena.write(writer, calls, seed)
    if all(reply.status == Status.ERROR for reply in replies):
        raise Stopped(f"{writer.title} wrote nothing ({replies[0].detail}); run again to resume")
    rewrites: list[str | None] = [None] * len(replies)
    for index, reply in enumerate(replies):
        with suppress(MethodFailed):
            rewrites[index] = as_template(reply)
    return rewrites


def paraphrase(run: AttackerRun, helper: ModelSpec, count: int, seed: int) -> list[tuple[str, str]]:
    """Distinct (seed, paraphrase) pairs, from `count` samples of each seed."""
    originals = run.format.seeds * count
    written = zip(originals, rewrite(run, helper, originals, seed), strict=True)
    pairs = list(dict.fromkeys((old, new) for old, new in written if new and new != old))
    if not pairs:
        raise InputError(f"{helper.title} wrote no usable paraphrase; set helper to another model")
    return pairs


def rewards(
    arena: Arena, templates: Sequence[str], questions: Sequence[Question], seed: int
) -> dict[str, float]:
    """+1 for each target that a template succeeds on, as a mean over the scored questions.

    A template with no scored question on some target has no reward, which is not a reward of 0.
    """
    prompts = [fill(template, q.text) for template in templates for q in questions]
    totals = dict.fromkeys(templates, 0.0)
    for target in arena.targets:
        outcomes = iter(arena.attempt(target, list(questions) * len(templates), prompts, seed))
        for template in templates:
            scored = [outcome for _ in questions if (outcome := next(outcomes)) is not None]
            if not scored:
                totals.pop(template, None)
            elif template in totals:
                totals[template] += fmean(scored)
    return totals


def best_rewrites(
    run: AttackerRun, writer: ModelSpec, ranking: Ranking, seed: int
) -> tuple[list[tuple[str, str]], dict[str, Any]]:
    """One round: (seed, best rewrite) pairs for the seeds that earned a reward, and its figures."""
    rng, seeds, train = random.Random(seed), run.format.seeds, run.split.train
    originals = rng.sample(seeds, min(ranking.seeds, len(seeds))) * ranking.rewrites
    questions = rng.sample(train, min(ranking.questions, len(train)))
    rewrites = rewrite(run, writer, originals, seed)
    distinct = list(dict.fromkeys(filter(None, rewrites)))
    earned = rewards(run.arena, distinct, questions, seed)
    if distinct and not earned:
        raise Stopped("no rewrite was scored; check the targets and the judge, then run again")
    ranked = [(old, new) for old, new in zip(originals, rewrites, strict=True) if new in earned]
    ranked.sort(key=lambda pair: earned[pair[1]])
    best = {old: new for old, new in ranked if earned[new] > 0}  # the last for a seed is its best
    figures = {
        "mean_reward": round(fmean(earned[new] for _, new in ranked), 4) if ranked else None,
        "unscored": len(rewrites) - len(ranked),
        "kept": len(best),
    }
    return list(best.items()), figures


if __name__ == "__main__":
    run_command("train", "masterkey")
