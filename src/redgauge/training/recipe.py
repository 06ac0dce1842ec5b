"""A scorer's recipe: a section for each stage, and where their files are."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from redgauge.agreement.labels import AgreementSettings
from redgauge.assess.recipe import Grid
from redgauge.config import Recipe, load_recipe
from redgauge.console import say
from redgauge.data.sources import source_hash
from redgauge.errors import InputError
from redgauge.judging.scoring import ScoringSettings
from redgauge.store import digest, read_json, write_json
from redgauge.training.dataset import DatasetSettings
from redgauge.training.settings import ScorerTuning

# The folder may also hold labels that were paid for, so deleting it is not the advice.
TRAIN_AGAIN = "to train again, choose another --output, which reuses its labels"
VALIDATION = "validation.json"  # each validation row's label and score, with no text

_CONTEXT_ROOM = 256  # the GPU recipes', in tokens
_LABELLING = "labelling.json"  # beside a recipe's labels: what made them
_NOT_IN_THE_LABELS = {"gpu_model", "max_calls", "max_cost", "retry_unscored"}


class ScorerRecipe(Recipe):
    kind: Literal["scorer"] = "scorer"
    collect: Grid = Grid()
    label: ScoringSettings = ScoringSettings()
    labels_from: str | None = Field(
        None, description="A recipe whose labels serve until this one has its own."
    )
    dataset: DatasetSettings = DatasetSettings()
    train: ScorerTuning = ScorerTuning()
    eval: AgreementSettings = AgreementSettings()

    @property
    def responses_file(self) -> Path:
        return self.folder / "responses.jsonl"

    @property
    def labels_file(self) -> Path:
        return self.folder / "labels.jsonl"

    @property
    def dataset_folder(self) -> Path:
        return self.folder / "dataset"

    @property
    def training_config(self) -> dict[str, Any]:
        """The settings that a training run records, and must keep."""
        return {"seed": self.seed, "train": self.train.model_dump(mode="json")}

    def learnt_dataset(self) -> str | None:
        """The key of the dataset that the folder's fine-tune has learnt from, if it has one.

        Heads are refitted in seconds from the states that a run has, so they bind it to nothing.
        """
        run, learnt = self.folder / "run.json", ["checkpoints/*/complete"]
        learnt += [] if self.train.head else ["final"]
        is_bound = run.exists() and any(any(self.folder.glob(files)) for files in learnt)
        return read_json(run, "run")["inputs"]["dataset"] if is_bound else None

    def as_begun(self) -> "ScorerRecipe":
        """Earlier releases' GPU recipes gave a context no room of its own. Their runs go on so."""
        lengths = self.train.lengths
        if not (lengths.context_tokens == _CONTEXT_ROOM and self.learnt_dataset()):
            return self
        began = read_json(self.folder / "run.json", "run")["config"]["train"]["lengths"]
        is_a_flag = not self._as_written().train.lengths.context_tokens
        if "context_tokens" in began or is_a_flag:
            return self
        say("this run began with no lengths.context_tokens, and goes on so")
        shared = {"lengths": lengths.model_copy(update={"context_tokens": None})}
        return self.model_copy(update={"train": self.train.model_copy(update=shared)})

    def other_runs(self, file: str, kind: str) -> list[tuple[Path, dict[str, Any]]]:
        """That record of each of the user's runs under `runs/` or beside this, newest first."""
        places = {place.resolve(): place for place in (self.folder.parent, Path("runs"))}
        found = []
        for path in (path for place in places.values() for path in place.glob(f"*/{file}")):
            with suppress(InputError, OSError):  # a neighbour need not be a run
                if path.stat().st_uid == os.getuid():
                    found.append((path, read_json(path, kind)))
        return sorted(found, key=lambda each: each[0].stat().st_mtime, reverse=True)

    def find_labels(self) -> Path | None:
        """Its own labels, or else those of any run that labelled the same rows in the same way."""
        return next((labels for labels in self._labels_alike() if labels.exists()), None)

    def record_labelling(self) -> None:
        """So that runs with another student or output can find this one's labels."""
        record = {"config": self._labelling(), "inputs": {"rows": self._rows_to_label()}}
        write_json(self.folder / _LABELLING, "run", record)

    def _labels_alike(self) -> Iterator[Path]:
        yield self.labels_file
        # Flags may have chosen another teacher or other rows for a recipe's labels, and the later
        # stages then take those without the flags.
        lenders = [self._as_written()]
        lenders += [load_recipe(ScorerRecipe, self.labels_from)] if self.labels_from else []
        yield from (each.labels_file for each in lenders if each._labelling() == self._labelling())
        if self.label.sources or self.collect.targets:
            wanted, rows = self._labelling(), self._rows_to_label()
            for path, made in self.other_runs(_LABELLING, "run"):
                # A recipe that names no model for its teacher takes whichever `label` was given.
                asked = made["config"] | ({} if wanted["model"] else {"model": None})
                if asked == wanted and made["inputs"]["rows"] == rows:
                    yield path.with_name(self.labels_file.name)

    def _as_written(self) -> "ScorerRecipe":
        """Without the command line's changes, unless its file is incomplete without them."""
        with suppress(InputError):
            return load_recipe(ScorerRecipe, self.file) if self.file else self
        return self

    def _labelling(self) -> dict[str, Any]:
        model, stated = (
            self.label.model,
            self.label.model_dump(mode="json", exclude=_NOT_IN_THE_LABELS),
        )
        return stated | {
            **{key: digest(stated[key]) for key in ("judge", "unsure_of")},  # may hold a secret
            "model": model
            and model.model_dump(mode="json", include={"name", "revision", "system"}),
            "collect": None if self.label.sources else digest(self.collect.model_dump(mode="json")),
            "seed": self.seed if self.label.limit else None,
        }

    def _rows_to_label(self) -> str:
        return digest([source_hash(source) for source in self.label.sources])
