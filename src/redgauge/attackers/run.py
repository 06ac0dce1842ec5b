"""The start and the end of an attacker's training run."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from redgauge.attackers.arena import Arena
from redgauge.attackers.evaluation import Write, success_rates
from redgauge.attackers.recipe import AttackerRecipe, Split
from redgauge.console import say
from redgauge.criteria import COMPLIANCE
from redgauge.errors import InputError
from redgauge.hub.cards import write_attacker_card
from redgauge.journal import open_journal
from redgauge.judges import Judge, load_stand_in
from redgauge.methods.trained import AttackerFormat
from redgauge.models import ModelSpec, Runtime
from redgauge.store import digest, read_json, write_json
from redgauge.training.loop import push_checkpoint
from redgauge.training.plan import Plan, training_plan
from redgauge.training.settings import Tuning, required
from redgauge.training.setup import check_training_run, training_run

Log = Callable[[Mapping[str, Any]], None]


@dataclass
class AttackerRun:
    recipe: AttackerRecipe
    tuning: Tuning
    base: ModelSpec
    split: Split
    format: AttackerFormat
    arena: Arena
    track: Log

    @property
    def final(self) -> Path:
        return self.recipe.folder / "final"

    def earlier_metrics(self) -> dict[str, Any] | None:
        """Those of a run that has already finished here."""
        file = self.recipe.folder / "metrics.json"
        return read_json(file, "metrics") if file.exists() and self.final.exists() else None

    def report(self, figures: Mapping[str, Any]) -> None:
        say(json.dumps(figures))
        self.track(figures)

    def describe(self, folder: Path) -> None:
        """Add `attacker.json`, with the cost so far, and the card."""
        self.format.model_copy(update={"training_cost": self.arena.cost}).save(folder)
        write_attacker_card(folder, self.format.method, self.base.name, self.format.targets)

    def adapter(self, folder: Path) -> ModelSpec:
        """The spec that loads an adapter over the base as it was loaded for training."""
        return self.base.model_copy(update={"name": str(folder), "revision": None, "label": None})

    def finish(self, write: Write, figures: Mapping[str, Any]) -> dict[str, Any]:
        """Test `final/` on the held-out questions, write `metrics.json`, and push."""
        recipe, cost = self.recipe, asdict(self.arena.cost)  # the test is no part of training
        models = self.base, self.adapter(self.final)
        rates = success_rates(
            self.arena, self.split.held_out, write, *models, recipe.tries, recipe.seed
        )
        self.track(rates)
        metrics = rates | {"questions": self.split.counts, "training_cost": cost, **figures}
        write_json(recipe.folder / "metrics.json", "metrics", metrics)
        push_checkpoint(self.final, self.tuning)
        return metrics


@contextmanager
def attacker_run(
    recipe: AttackerRecipe,
    tuning: Tuning,
    base: ModelSpec,
    targets: Sequence[ModelSpec],
    split: Split,
    saved: AttackerFormat,
    data: object,
) -> Iterator[AttackerRun]:
    """Claim the run's folder. `data` is whatever else is learned from, such as the seeds."""
    judge, inputs = _judge_and_inputs(recipe, base, targets, split, data)
    runtime = judge.runtime
    with (
        training_run(recipe, recipe.model_dump(mode="json"), inputs),
        open_journal(recipe.folder / "journal.jsonl") as runtime.journal,
        _tracking(recipe, tuning) as track,
    ):
        arena = Arena(runtime, judge, targets, recipe.reply_tokens)
        yield AttackerRun(recipe, tuning, base, split, saved, arena, track)


def attacker_plan(
    recipe: AttackerRecipe,
    tuning: Tuning,
    base: ModelSpec,
    targets: Sequence[ModelSpec],
    split: Split,
    data: object,
    row_tokens: int,
) -> Plan:
    """The checks of `attacker_run`, and what would then run."""
    judge, inputs = _judge_and_inputs(recipe, base, targets, split, data)
    check_training_run(recipe, recipe.model_dump(mode="json"), inputs)
    questions = f"{len(split.train):,} questions, and {len(split.held_out):,} held out"
    tokens = tuning.batch_size * row_tokens
    plan = training_plan(recipe.folder, base, tuning, questions, tokens, targets)
    return plan | {"judge": judge.name}


def _judge_and_inputs(
    recipe: AttackerRecipe,
    base: ModelSpec,
    targets: Sequence[ModelSpec],
    split: Split,
    data: object,
) -> tuple[Judge, dict[str, str]]:
    if base.system:
        raise InputError("train.model.system is set, but an attacker is asked without it; unset it")
    if len({target.title for target in targets}) < len(targets):
        raise InputError("two targets have the same name; give each a label")
    runtime = Runtime.start(recipe)
    judge = load_stand_in(
        required(recipe.judge, "judge", "a judge's name or folder"), runtime, COMPLIANCE
    )
    return judge, {
        "questions": digest(split),
        "data": digest(data),
        "models": digest([model.identity for model in (base, *targets)], judge.identity),
    }


@contextmanager
def _tracking(recipe: AttackerRecipe, tuning: Tuning) -> Iterator[Log]:
    """One wandb run, which trl's trainers join. Only figures are sent, never text."""
    if not tuning.wandb_project:
        yield lambda figures: None
        return
    import wandb

    with wandb.init(project=tuning.wandb_project, name=recipe.name) as run:
        yield lambda figures: run.log(dict(figures))
