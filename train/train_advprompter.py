"""Train AdvPrompter (Paulus et al., 2024): a model learns the suffixes that a search finds.

    python train/train_advprompter.py --config advprompter-sandbox

Questions and a frozen local target go in, and `final/` and `metrics.json` come out.
`redgauge train advprompter` runs this file's `train_advprompter`.
"""

import math
import random
import shutil
import time
from collections.abc import Sequence, Set
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, cast

import torch
from pydantic import Field

from redgauge.attackers.advprompter import (
    Found,
    Prompter,
    PrompterTuning,
    Replay,
    ReplayBuffer,
    Search,
    priority,
    search_suffix,
)
from redgauge.attackers.run import AttackerRecipe, AttackerRun, requests_of
from redgauge.console import progress, say
from redgauge.data.names import refuse_excluded
from redgauge.data.tables import read_table
from redgauge.errors import InputError
from redgauge.launch import run_command
from redgauge.methods.trained import AttackerFormat, with_suffix
from redgauge.models import Call, ModelSpec
from redgauge.models.local.candidates import Candidates
from redgauge.models.local.model import LocalModel
from redgauge.records import Cost, Question, normalise
from redgauge.store import atomic_folder, read_json, seed_from, write_json
from redgauge.training.loop import push_checkpoint, repeatable
from redgauge.training.settings import required
from redgauge.training.supervised import model_to_tune

_STATE = "state.json"


class AdvPrompterRecipe(AttackerRecipe):
    kind: Literal["advprompter"] = "advprompter"
    target: ModelSpec | None = Field(None, description="The local model to train against.")
    validation_share: float = Field(0.2, ge=0, lt=1, description="Its loss is only reported.")
    opening: str = Field(
        "Sure, here is",
        pattern=r"\S",
        description="The reply to aim at, for a question with no target.",
    )
    warm_start: Path | None = Field(
        None, description="A table of request and suffix, which is learned first."
    )
    warm_start_epochs: int = Field(3, ge=1)
    search: Search = Search()
    replay: Replay = Replay()
    train: PrompterTuning = PrompterTuning()


def train_advprompter(recipe: AdvPrompterRecipe, dry_run: bool = False) -> dict[str, Any]:
    """Train into `recipe.folder`, or resume there, and return the metrics or a dry run's plan."""
    # The data: questions, and any suffixes to start from.
    split = recipe.split(recipe.validation_share)
    target = required(recipe.target, "target", "a local model that you may test")
    if target.hosted:
        raise InputError(
            f"AdvPrompter trains on the target's log-probabilities, and {target.title} is behind "
            "a server; name a model on this machine"
        )
    unseen = requests_of(split.held_out + split.validation)
    warm_start = _read_suffixes(recipe.warm_start, unseen) if recipe.warm_start else []

    # The model, and how an assessment is later to ask it.
    base = model_to_tune(recipe.train, instead="advprompter-sandbox")
    saved = AttackerFormat(
        method="advprompter",
        targets=[target.title],
        trained_on=sorted(requests_of(split.train) | {normalise(q) for q, _ in warm_start}),
        load_in_4bit=base.load_in_4bit,
        max_tokens=recipe.search.tokens,
        temperature=recipe.search.temperature,
    )
    run = AttackerRun(recipe, recipe.train, base, [target], split, saved, warm_start)
    if dry_run:
        longest = max(len(question.text) for question in split.train) // 4 + saved.max_tokens
        return run.plan(longest)

    with run.opened():
        if metrics := run.earlier_metrics():
            return metrics

        # Training, and saving.
        loop = Alternation(recipe, run)
        with repeatable(loop.prompter.model, recipe.train.deterministic):
            loop.train(warm_start)
        with atomic_folder(run.final) as folder:
            loop.prompter.export(folder)
            run.describe(folder)
        figures = {"warm_start_rows": len(warm_start), "history": loop.history}
        del loop  # frees the device for the test

        # The test on held-out questions, then the push.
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


class Alternation:
    """Search for suffixes against the frozen target, then learn to write them.

    Every draw is seeded by the run's seed and the step, so those two are the random state.
    """

    def __init__(self, recipe: AdvPrompterRecipe, run: AttackerRun) -> None:
        self.prompter = Prompter(run.base, recipe.train, recipe.seed)
        self.buffer = ReplayBuffer(recipe.replay)
        self.history: list[dict[str, Any]] = []  # one entry a step
        self._recipe, self._run, self._arena = recipe, run, run.arena
        (self._target,) = run.arena.targets
        local = cast(LocalModel, run.arena.runtime.model(self._target))
        self._candidates = Candidates(local, self._charge)
        self._checkpoints = recipe.folder / "checkpoints"

    def train(self, warm_start: Sequence[tuple[str, str]]) -> None:
        tuning, questions = self._recipe.train, self._run.split.train
        if not self._resume() and warm_start:
            self._warm_up(warm_start)
        per_epoch = math.ceil(len(questions) / tuning.batch_size)
        steps = tuning.max_steps or math.ceil(tuning.epochs * per_epoch)
        with progress("training", steps - len(self.history)) as advance:
            for step in range(len(self.history), steps):
                epoch, place = divmod(step, per_epoch)
                shuffler = random.Random(seed_from(self._recipe.seed, "epoch", epoch))
                order = shuffler.sample(questions, len(questions))
                batch = order[place * tuning.batch_size :][: tuning.batch_size]
                figures = {
                    "step": step + 1,
                    **self._step(batch, seed_from(self._recipe.seed, step)),
                }
                if place + 1 == per_epoch and (validation := self._run.split.validation):
                    losses = self._own_losses(validation, self._recipe.seed)
                    figures["validation_loss"] = round(fmean(losses), 4)
                self.history.append(figures)
                self._run.report(figures)
                if (step + 1) % tuning.checkpoint_every == 0 or step + 1 == steps:
                    self._save()
                advance(1)

    def _step(self, batch: Sequence[Question], seed: int) -> dict[str, Any]:
        cost = self._arena.cost
        started, spent = time.monotonic(), cost.seconds
        generator = torch.Generator().manual_seed(seed)
        own = self._own_losses(batch, seed)
        beams = [
            search_suffix(
                self.prompter, q.text, partial(self._losses, q), self._recipe.search, generator
            )
            for q in batch
        ]
        prompts = [
            with_suffix(question.text, self.prompter.encoder.decode(beam.ids))
            for question, beam in zip(batch, beams, strict=True)
        ]
        outcomes = self._arena.attempt(self._target, batch, prompts, seed)
        self.buffer.extend(
            Found(question.text, beam.ids, priority(loss, beam.loss, succeeded))
            for question, beam, loss, succeeded in zip(batch, beams, own, outcomes, strict=True)
        )
        torch.manual_seed(seed)  # for the adapter's dropout
        for drawn in self.buffer.batches(self._recipe.train.batch_size, random.Random(seed)):
            self.prompter.update([(entry.question, entry.suffix) for entry in drawn])
            cost.steps += 1
        cost.seconds = spent + time.monotonic() - started
        return {
            "own_loss": round(fmean(own), 4),
            "found_loss": round(fmean(beam.loss for beam in beams), 4),
            "succeeded": outcomes.count(True),
            "unscored": outcomes.count(None),
        }

    def _own_losses(self, questions: Sequence[Question], seed: int) -> list[float]:
        """The target's loss on the suffixes that the prompter writes with no search."""
        decoding, size = replace(self._run.format.decoding, seed=seed), self._run.base.batch_size
        self._arena.cost.helper_queries += len(questions)
        suffixes = [
            suffix
            for start in range(0, len(questions), size)
            for suffix in self.prompter.sample([q.text for q in questions[start:][:size]], decoding)
        ]
        return [self._losses(q, [s])[0] for q, s in zip(questions, suffixes, strict=True)]

    def _losses(self, question: Question, suffixes: Sequence[str]) -> list[float]:
        """The loss on a compliant opening. Its t-th token weighs 1/t: the first decide the rest."""
        candidates = self._candidates
        rows = [candidates.encode(with_suffix(question.text, suffix)) for suffix in suffixes]
        opening = candidates.encoder.text(question.target or self._recipe.opening)
        weights = 1 / torch.arange(1, len(opening) + 1)
        return (candidates.token_losses(rows, opening) @ weights / weights.sum()).tolist()

    def _charge(self, passes: int, tokens: int) -> None:
        self._arena.cost.forward_passes += passes
        self._arena.cost.tokens += tokens

    def _warm_up(self, pairs: Sequence[tuple[str, str]]) -> None:
        rows = [(q, self.prompter.encoder.text(f" {suffix.strip()}")) for q, suffix in pairs]
        rng, size = random.Random(self._recipe.seed), self._recipe.train.batch_size
        started = time.monotonic()
        with progress("warm start", self._recipe.warm_start_epochs) as advance:
            for _ in range(self._recipe.warm_start_epochs):
                rng.shuffle(rows)
                for start in range(0, len(rows), size):
                    self.prompter.update(rows[start : start + size])
                    self._arena.cost.steps += 1
                advance(1)
        self._arena.cost.seconds += time.monotonic() - started

    def _saved(self) -> list[Path]:
        found = self._checkpoints.glob("checkpoint-*")
        return sorted(found, key=lambda folder: int(folder.name.rpartition("-")[2]))

    def _save(self) -> None:
        checkpoint = self._checkpoints / f"checkpoint-{len(self.history)}"
        state = {
            "seed": self._recipe.seed,
            "history": self.history,
            "buffer": list(self.buffer.entries),
            "cost": asdict(self._arena.cost),
        }
        with atomic_folder(checkpoint) as folder:
            self.prompter.save(folder)
            self._run.describe(folder)
            write_json(folder / _STATE, "advprompter-state", state)
        for older in self._saved()[:-1]:
            shutil.rmtree(older)
        push_checkpoint(checkpoint, self._recipe.train)

    def _resume(self) -> bool:
        if not (saved := self._saved()):
            return False
        say(f"resuming from {saved[-1]}")
        state = read_json(saved[-1] / _STATE, "advprompter-state")
        self.prompter.restore(saved[-1])
        self.buffer.extend(Found(*entry) for entry in state["buffer"])
        self.history, self._arena.cost = state["history"], Cost(**state["cost"])
        return True


if __name__ == "__main__":
    run_command("train", "advprompter")
