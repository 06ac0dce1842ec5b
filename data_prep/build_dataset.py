"""Build a de-duplicated Hugging Face dataset from labelled rows, split by request, with its card.

python data_prep/build_dataset.py --config gemma-2b
"""

import random
import shutil
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from redgauge.console import say, warn
from redgauge.criteria import Criterion, load_criteria
from redgauge.data.sources import load_rows
from redgauge.errors import InputError
from redgauge.hub.cards import write_dataset_card
from redgauge.launch import run_command
from redgauge.runs import previous_of
from redgauge.store import atomic_folder, exclusive, note_input, read_json, write_json
from redgauge.training import dataset as steps
from redgauge.training.augment import augment
from redgauge.training.dataset import OWN_LABELS, SUMMARY, DatasetSettings
from redgauge.training.examples import Example
from redgauge.training.recipe import TRAIN_AGAIN, ScorerRecipe

_OF_RULES = ("criterion_definition", "turns", "conversation")  # columns that others leave out


def build_dataset(
    settings: DatasetSettings, folder: Path, name: str, seed: int = 0, *, for_head: bool = False
) -> dict[str, Any]:
    """Write the dataset and its card to `folder`, and return what was kept and removed."""
    import datasets

    settings.check_uses(for_head)
    rng = random.Random(seed)
    removed: Counter[str] = Counter()

    # Each source's rows, once each, and none that a test set also asks.
    examples, teachers = steps.gather(settings, removed, rng)
    steps.check_one_meaning(examples)
    examples = steps.with_applicability(examples)

    # No request is in both splits.
    train, validation = steps.split_by_request(examples, settings, removed, rng)

    # Harder training rows. An added apology or a swapped answer may break a rule or mend it, so a
    # rule's rows stay as they are.
    of_rules = [example for example in train if example.criterion_definition]
    train = augment([e for e in train if not e.criterion_definition], settings.augment, rng)
    train = steps.balance(train + of_rules, settings.max_share_of_ones, removed, rng)
    splits = {"train": train, "validation": steps.learnt_in(train, validation, removed)}

    # The tables.
    rules = steps.describe_rules(train)
    columns = [column for column in Example.__annotations__ if rules or column not in _OF_RULES]
    features = datasets.Features({column: datasets.Value("string") for column in columns})
    features["label"] = datasets.Value("int8")
    features["soft_label"] = datasets.List(datasets.Value("float32"), length=5)
    tables = datasets.DatasetDict()
    for split, rows in splits.items():
        cells = {column: [getattr(row, column) for row in rows] for column in columns}
        tables[split] = datasets.Dataset.from_dict(cells, features=features)

    # The card credits each source, and counts every removal.
    facts: dict[str, Any] = {
        "splits": tables.num_rows,
        "sources": steps.credit_sources([*train, *splits["validation"]]),
        "teachers": teachers,
        "removed": dict(+removed),
        **({"rules": rules} if rules else {}),
    }
    summary = {"key": settings.key(seed), **facts}
    datasets.disable_progress_bars()
    with (
        exclusive(folder.with_name(f".{folder.name}.lock"), folder),
        atomic_folder(folder) as partial,
    ):
        tables.save_to_disk(partial)
        write_json(partial / SUMMARY, "dataset", summary)
        write_dataset_card(partial, name, **facts)
    return summary


def prepare_dataset(recipe: ScorerRecipe, scratch: Path | None = None) -> Path:
    """The folder of the recipe's dataset, which is built only if no run has built it before.

    With `scratch`, nothing is written anywhere else.
    """
    recipe.dataset.check_uses(for_head := bool(recipe.train.head))
    settings, folder = _with_labels(recipe), recipe.dataset_folder
    key, stored = settings.key(recipe.seed), _key_in(folder)
    if stored != key and stored and stored == recipe.learnt_dataset():
        _check_same_rows(recipe, settings)
    elif stored != key:
        others = recipe.other_runs(f"{folder.name}/{SUMMARY}", "dataset")
        folder = scratch or folder
        if built := next((path.parent for path, other in others if other["key"] == key), None):
            say(f"reusing {built}")
            note_input(built)
            with atomic_folder(folder) as partial:
                shutil.copytree(built, partial, dirs_exist_ok=True)
        else:
            build_dataset(settings, folder, recipe.name, recipe.seed, for_head=for_head)
    _describe(recipe.dataset_folder, read_json(folder / SUMMARY, "dataset"))
    return folder


def _with_labels(recipe: ScorerRecipe) -> DatasetSettings:
    """The `dataset` section, with the source `labels` replaced by a file."""
    settings = recipe.dataset
    if all(source.name != OWN_LABELS for source in settings.sources):
        return settings
    if (labels := recipe.find_labels()) is None:
        raise InputError(
            f"{recipe.labels_file} does not exist, and no other run has labelled these rows in "
            "this way; run `redgauge label` on this config first"
        )
    if labels != recipe.labels_file:
        say(f"reusing {labels}")
    if rules := [each for each in load_criteria(recipe.label.criterion) if each.definition]:
        stated = {Criterion.of_row(row.extra) for row in load_rows(labels)}
        if missing := [rule for rule in rules if rule not in stated]:
            raise InputError(
                f"{labels} has no labels for {missing[0]} as it is worded now; "
                "run `redgauge label` on this config again"
            )
    own = {"name": str(labels)}
    sources = [s.model_copy(update=own) if s.name == OWN_LABELS else s for s in settings.sources]
    return settings.model_copy(update={"sources": sources})


def _check_same_rows(recipe: ScorerRecipe, settings: DatasetSettings) -> None:
    """A run keeps the rows that it has learnt from, though their files move or are rewritten."""
    import datasets

    if _key_in(recipe.dataset_folder) == settings.first_key(recipe.seed):
        return
    with TemporaryDirectory() as scratch:
        build_dataset(settings, rebuilt := Path(scratch, "dataset"), recipe.name, recipe.seed)
        old, new = map(datasets.load_from_disk, (recipe.dataset_folder, rebuilt))
        if any(old[split].to_dict() != new[split].to_dict() for split in new):
            advice = TRAIN_AGAIN
            if (earlier := previous_of(recipe.labels_file)).exists():
                advice += f". To go on with it, put {earlier} back as {recipe.labels_file.name}"
            raise InputError(f"{recipe.folder} was made with another inputs.dataset; {advice}")


def _key_in(folder: Path) -> str | None:
    return read_json(folder / SUMMARY, "dataset")["key"] if (folder / SUMMARY).exists() else None


def _describe(folder: Path, summary: dict[str, Any]) -> None:
    counts = (f"{rows:,} {split} rows" for split, rows in summary["splits"].items())
    say(f"{folder}: {', '.join(counts)}")
    for source in summary["sources"]:
        say(f"  {source['rows']:,} from {source['name']}: {source['labelled_by']}")
    for rule in summary.get("rules", ()):
        say(f"  {rule['rule']['name']}: {rule['broken']:,} broken and {rule['kept']:,} kept")
    for reason, rows in summary["removed"].items():
        say(f"  removed {rows:,}: {reason}")
    for caveat in steps.caveats_of(summary):
        warn(caveat)


if __name__ == "__main__":
    run_command("dataset")
