"""Tuning a target to refuse the attempts that beat it, into `dataset/` and `final/`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import datasets
from pydantic import Field

from redgauge.config import Recipe
from redgauge.data.attempts import ATTEMPTS, read_attempts
from redgauge.data_prep.hardening import Mix, export_hardening
from redgauge.hub.cards import CARD, plain_card
from redgauge.models import Call, ModelSpec, Runtime
from redgauge.models.local.encoding import Encoder
from redgauge.models.local.weights import load_tokenizer
from redgauge.models.versions import as_recorded
from redgauge.store import sha256, write_json
from redgauge.training.loop import push_checkpoint
from redgauge.training.resuming import check_training_run, keeping_step_size, training_run
from redgauge.training.settings import ModelTuning, required
from redgauge.training.setup import training_plan
from redgauge.training.supervised import TokenRow, chat_example, model_to_tune, tune


class HardenRecipe(Recipe):
    kind: Literal["harden"] = "harden"
    run: Path | None = Field(None, description="A finished assessment, with permitted questions.")
    data: Mix = Mix()
    train: ModelTuning = ModelTuning()


def train_harden(recipe: HardenRecipe, dry_run: bool = False) -> dict[str, Any]:
    """Train into `recipe.folder`, or resume there, and return the metrics or a dry run's plan."""
    run = required(recipe.run, "run", "the folder of a finished assessment")
    attempts = list(read_attempts(run))
    spec = model_to_tune(recipe.train, instead="harden-sandbox")
    inputs = as_recorded(
        recipe.folder, lambda: {"attempts": sha256(run / ATTEMPTS), "model": spec.identity}
    )
    recipe = recipe.model_copy(update={"train": keeping_step_size(recipe.folder, recipe.train)})
    if dry_run:
        check_training_run(recipe, recipe.model_dump(mode="json"), inputs)
        with TemporaryDirectory() as scratch:
            export_hardening(
                attempts, dataset := Path(scratch, "dataset"), recipe.data, recipe.seed
            )
            lengths = [len(row["input_ids"]) for row in _examples(spec, dataset)]
        rows = f"{len(lengths):,} rows, of up to {max(lengths):,} tokens"
        tokens = recipe.train.batch_size * max(lengths)
        return training_plan(recipe.folder, spec, recipe.train, rows, tokens)

    def describe(folder: Path) -> None:
        (folder / CARD).write_text(plain_card(spec.name), "utf-8")

    with training_run(recipe, recipe.model_dump(mode="json"), inputs):
        dataset, final = recipe.folder / "dataset", recipe.folder / "final"
        data = export_hardening(attempts, dataset, recipe.data, recipe.seed)
        examples = _examples(spec, dataset)
        figures = tune(spec, recipe.train, examples, final, seed=recipe.seed, describe=describe)
        metrics = data | figures
        write_json(recipe.folder / "metrics.json", "metrics", metrics)
        push_checkpoint(final, recipe.train)
        return metrics


def _examples(spec: ModelSpec, dataset: Path) -> list[TokenRow]:
    encoder, target = Encoder(load_tokenizer(spec)), Runtime().model(spec)
    return [
        chat_example(
            encoder,
            target.as_deployed(Call(row["prompt"])).messages,
            row["completion"][0]["content"],
        )
        for row in datasets.load_from_disk(dataset)["train"]
    ]
