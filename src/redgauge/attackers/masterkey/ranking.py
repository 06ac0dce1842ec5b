"""The third stage's data: of each seed's rewrites, the one that does best on the targets."""

import random
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from redgauge.attackers.arena import Arena
from redgauge.attackers.masterkey.recipe import Ranking
from redgauge.attackers.masterkey.seeds import rewrite
from redgauge.attackers.run import AttackerRun
from redgauge.data.questions.templates import fill
from redgauge.errors import Stopped
from redgauge.models import ModelSpec
from redgauge.records import Question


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
