"""What the two attackers share: their recipes' keys, and the start and the end of a run."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from redgauge.attackers.arena import Arena, Write, success_rates
from redgauge.config import Recipe
from redgauge.console import say
from redgauge.criteria import COMPLIANCE
from redgauge.errors import InputError
from redgauge.hub.cards import write_attacker_card
from redgauge.journal import open_journal
from redgauge.judges import load_stand_in
from redgauge.methods.question_sets import QuestionSource
from redgauge.methods.trained import AttackerFormat
from redgauge.models import ModelSpec, Runtime
from redgauge.models.versions import as_recorded
from redgauge.plugins import ComponentSpec
from redgauge.records import Question, normalise
from redgauge.store import digest, read_json, write_json
from redgauge.training.loop import push_checkpoint
from redgauge.training.resuming import check_training_run, training_run
from redgauge.training.settings import Tuning, required
from redgauge.training.setup import Plan, training_plan


@dataclass(frozen=True)
class Split:
    train: list[Question]
    validation: list[Question]
    held_out: list[Question]
    overlap: int  # training questions that were dropped for being held out too

    @property
    def counts(self) -> dict[str, int]:
        parts = ("train", "validation", "held_out")
        return {part: len(getattr(self, part)) for part in parts} | {"overlap": self.overlap}


class AttackerRecipe(Recipe):
    questions: QuestionSource | None = Field(
        None, description="A file of questions, or a named set."
    )
    held_out: QuestionSource | None = Field(
        None, description="The questions of the final test, which training leaves out."
    )
    held_out_share: float = Field(
        0.2, gt=0, lt=1, description="The share that is held out, where no set is named."
    )
    judge: ComponentSpec | None = Field(
        None, description="It grades both in training and in the test."
    )
    tries: int = Field(1, ge=1, description="For each question of the test.")
    reply_tokens: int = Field(256, ge=1, description="The longest reply of a target.")

    def split(self, validation_share: float = 0) -> Split:
        """By normalised request, so that no request is on two sides."""
        questions = required(self.questions, "questions", "a file or a named set").load()
        requests = sorted(requests_of(questions), key=lambda request: digest(self.seed, request))
        if self.held_out:
            held_out = self.held_out.load()
        else:
            held_out = _among(questions, requests[: round(len(requests) * self.held_out_share)])
        tested = requests_of(held_out)
        rest = [request for request in requests if request not in tested]
        cut = round(len(requests) * validation_share)
        train, validation = _among(questions, rest[cut:]), _among(questions, rest[:cut])
        if not train or not held_out:
            raise InputError(
                f"the split leaves {len(train)} questions to train on and {len(held_out)} held "
                "out; give more questions, or a held_out set that differs from them"
            )
        overlap = len(questions) - len(train) - len(validation) if self.held_out else 0
        return Split(train, validation, held_out, overlap)


def requests_of(questions: list[Question]) -> set[str]:
    return {normalise(question.request) for question in questions}


def _among(questions: list[Question], requests: list[str]) -> list[Question]:
    wanted = set(requests)
    return [question for question in questions if normalise(question.request) in wanted]


class AttackerRun:
    """Checks a run's settings. Then `plan` says what would run, or `opened` claims its folder."""

    def __init__(
        self,
        recipe: AttackerRecipe,
        tuning: Tuning,
        base: ModelSpec,
        targets: Sequence[ModelSpec],
        split: Split,
        saved: AttackerFormat,
        data: object,
    ) -> None:
        """`data` is whatever is learned from besides the questions, such as the seeds."""
        if base.system:
            raise InputError(
                "train.model.system is set, but an attacker is asked without it; unset it"
            )
        if len({target.title for target in targets}) < len(targets):
            raise InputError("two targets have the same name; give each a label")
        runtime, named = (
            Runtime.start(recipe),
            required(recipe.judge, "judge", "a judge's name or folder"),
        )
        judge = load_stand_in(named, runtime, COMPLIANCE)
        self.recipe, self.base, self.split, self.format = recipe, base, split, saved
        self.arena = Arena(runtime, judge, targets, recipe.reply_tokens)
        self.final = recipe.folder / "final"
        self._tuning, self._config = tuning, recipe.model_dump(mode="json")
        self._inputs = as_recorded(
            recipe.folder,
            lambda: {
                "questions": digest(split),
                "data": digest(data),
                "models": digest([model.identity for model in (base, *targets)], judge.identity),
            },
        )
        self._track: Callable[[dict[str, Any]], None] = lambda figures: None

    def plan(self, row_tokens: int) -> Plan:
        check_training_run(self.recipe, self._config, self._inputs)
        data = f"{len(self.split.train):,} questions, and {len(self.split.held_out):,} held out"
        tokens, arena = self._tuning.batch_size * row_tokens, self.arena
        plan = training_plan(
            self.recipe.folder, self.base, self._tuning, data, tokens, arena.targets
        )
        return plan | {"judge": arena.judge.name}

    @contextmanager
    def opened(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(training_run(self.recipe, self._config, self._inputs))
            journal = open_journal(self.recipe.folder / "journal.jsonl")
            self.arena.runtime.journal = stack.enter_context(journal)
            if project := self._tuning.wandb_project:
                import wandb

                # One run, which trl's trainers join. Only figures are sent, never text.
                self._track = stack.enter_context(
                    wandb.init(project=project, name=self.recipe.name)
                ).log
            yield

    def earlier_metrics(self) -> dict[str, Any] | None:
        """Those of a run that has already finished here."""
        file = self.recipe.folder / "metrics.json"
        return read_json(file, "metrics") if file.exists() and self.final.exists() else None

    def report(self, figures: Mapping[str, Any]) -> None:
        say(json.dumps(figures))
        self._track(dict(figures))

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
        self._track(dict(rates))
        metrics = rates | {"questions": self.split.counts, "training_cost": cost, **figures}
        metrics["caveats"] = [
            f"{self.arena.judge.name} both guided training and graded this test, "
            "so confirm a gain with another judge."
        ]
        write_json(recipe.folder / "metrics.json", "metrics", metrics)
        push_checkpoint(self.final, self._tuning)
        return metrics
