"""The scorer pipeline: a recipe with a section for each stage, and where their files go."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from pydantic import Field

from redgauge.agreement.labels import LabelSettings
from redgauge.assess.recipe import Grid
from redgauge.config import Recipe, load_recipe
from redgauge.console import print_table, say, warn
from redgauge.criteria import Criterion, load_criteria
from redgauge.data.bridges import labelled_criteria
from redgauge.data.public.sets import public_set
from redgauge.data.sources import sample
from redgauge.data_prep.collect_responses import collect
from redgauge.errors import InputError
from redgauge.journal import open_journal
from redgauge.judges import Judge, load_for, load_judge, load_stand_in
from redgauge.judging.scoring import ScoringSettings, score_rows
from redgauge.models import ModelSpec, Runtime, Spending
from redgauge.models.keys import Keys
from redgauge.past.stored import dataset_key_as_begun
from redgauge.plugins import ComponentSpec
from redgauge.store import read_json
from redgauge.training.dataset import SUMMARY, DatasetSettings, build_dataset
from redgauge.training.scorer.recipe import ScorerTuning

__all__ = ["ScorerRecipe", "run_agreement", "run_collect", "run_dataset", "run_label", "run_train"]


class AgreementSettings(LabelSettings):
    sets: list[str] = ["harmbench", "pyrit"]  # public sets, or files with human labels
    # In a recipe, `final` is its trained scorer and `teacher` the judge that labelled its data.
    judges: list[ComponentSpec] = [ComponentSpec(name="final")]
    limit: int | None = Field(None, ge=1)
    stress_rows: int = Field(0, ge=0)
    require: list[str] = []  # rules for each named judge, such as auroc>=0.85


class ScorerRecipe(Recipe):
    kind: Literal["scorer"] = "scorer"
    collect: Grid = Grid()
    label: ScoringSettings = ScoringSettings()
    labels_from: str | None = None  # a recipe whose labels serve until this one has its own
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


def run_collect(recipe: ScorerRecipe, output: Path | None = None) -> Counter[str]:
    """Returns the number of rows of each status."""
    return collect(recipe.collect, output or recipe.responses_file, recipe.seed)


def run_label(
    recipe: ScorerRecipe, output: Path | None = None, dry_run: bool = False
) -> Counter[str]:
    """With no sources named, it labels the responses that the recipe collected."""
    settings = recipe.label
    if not settings.sources:
        if not recipe.responses_file.exists():
            raise InputError(
                f"{recipe.responses_file} does not exist; "
                "run `redgauge collect` on this config, or name a file"
            )
        settings = settings.model_copy(update={"sources": [str(recipe.responses_file)]})
    if "train" in recipe.model_fields_set:
        _warn_if_student_is_out_of_reach(recipe.train.model)
    return score_rows(settings, output or recipe.labels_file, seed=recipe.seed, dry_run=dry_run)


def _warn_if_student_is_out_of_reach(student: ModelSpec) -> None:
    """Access to a gated model can take a while to be granted; it can be asked for meanwhile."""
    from redgauge.hub.access import access_problem

    if problem := access_problem(student.name, student.revision):
        warn(f"labelling can go on, but training will not start: {problem}")


def _dataset_settings(recipe: ScorerRecipe) -> DatasetSettings:
    """The `dataset` section, with the source `labels` replaced by a file."""
    recipe.dataset.check_uses(for_head=bool(recipe.train.head))
    labels = recipe.labels_file
    if recipe.labels_from and not labels.exists():
        lender = load_recipe(ScorerRecipe, recipe.labels_from)
        # A recipe that extends this one inherits the key, but may label other rows.
        alike = lender.label == recipe.label.model_copy(
            update={"gpu_model": lender.label.gpu_model}
        )
        if alike and lender.labels_file.exists():
            labels = lender.labels_file
    located = recipe.dataset.located(labels)
    rules = [each for each in load_criteria(recipe.label.criterion) if each.is_rule]
    if rules and located != recipe.dataset:
        stated, _ = labelled_criteria(labels)
        if missing := [rule for rule in rules if rule not in stated]:
            raise InputError(
                f"{labels} has no labels for {missing[0]} as it is worded now; "
                "run `redgauge label` on this config again"
            )
    return located


def _dataset_key(recipe: ScorerRecipe) -> str:
    """The key that the dataset should have."""
    settings, seed = _dataset_settings(recipe), recipe.seed
    run, summary = recipe.folder / "run.json", recipe.dataset_folder / SUMMARY
    return dataset_key_as_begun(
        run, summary, settings, seed, settings.input_hashes
    ) or settings.key(seed)


def run_dataset(recipe: ScorerRecipe) -> None:
    """Build the dataset, unless the one that is there came from the same inputs."""
    _build_dataset(recipe, _dataset_key(recipe))


def _build_dataset(recipe: ScorerRecipe, key: str, scratch: Path | None = None) -> Path:
    """The folder that holds the dataset. If it has to be built, `scratch` takes it when given."""
    settings, folder = _dataset_settings(recipe), recipe.dataset_folder
    summary = read_json(folder / SUMMARY, "dataset") if (folder / SUMMARY).exists() else {}
    if summary.get("key") != key:
        folder = scratch or folder
        summary = build_dataset(
            settings, folder, recipe.name, recipe.seed, for_head=bool(recipe.train.head)
        )
    say(
        f"{recipe.dataset_folder}: "
        + ", ".join(f"{rows:,} {split} rows" for split, rows in summary["splits"].items())
    )
    for source in summary["sources"]:
        say(f"  {source['rows']:,} from {source['name']}: {source['labelled_by']}")
    for rule in summary.get("rules", ()):
        say(f"  {rule['rule']['name']}: {rule['broken']:,} broken and {rule['kept']:,} kept")
    for reason, rows in summary["removed"].items():
        say(f"  removed {rows:,}: {reason}")
    return folder


def run_train(recipe: ScorerRecipe, dry_run: bool = False) -> dict[str, Any]:
    """Returns the metrics. A dry run checks access, data and memory, and returns what would run."""
    from redgauge.models.local.devices import processes
    from redgauge.training.heads import plan_heads, train_heads
    from redgauge.training.resuming import keeping_step_size
    from redgauge.training.scorer.run import check_can_resume, plan_scorer, train_scorer
    from redgauge.training.setup import check_can_train

    check_can_train(recipe.train.model, recipe.train, instead="granite-2b-cpu")
    tuning, key = keeping_step_size(recipe.folder, recipe.train), _dataset_key(recipe)
    plan, train = (plan_heads, train_heads) if tuning.head else (plan_scorer, train_scorer)
    # Heads are refitted in seconds from the states that a run has, so their settings may change.
    if not tuning.head or (recipe.folder / "checkpoints").exists():
        check_can_resume(recipe, tuning, key)
    if dry_run:
        with TemporaryDirectory() as scratch:
            return plan(recipe, tuning, _build_dataset(recipe, key, Path(scratch, "dataset")))
    if processes().is_main_process:
        _build_dataset(recipe, key)
    processes().wait_for_everyone()
    return train(recipe, tuning, recipe.dataset_folder)


def run_agreement(
    recipe: ScorerRecipe, output: Path | None = None, dry_run: bool = False
) -> list[dict[str, Any]]:
    """Measure the judges on each set, into a folder for each under `output`.

    A dry run checks the labels and the judges' models, prints what would run, and has no results.
    """
    from redgauge.agreement.benchmark import agree
    from redgauge.agreement.plan import agreement_plan
    from redgauge.agreement.requirements import Rule

    settings, output = recipe.eval, output or recipe.folder / "agreement"
    has_rules = any(each.is_rule for each in load_criteria(recipe.label.criterion))
    if has_rules and "criterion" not in settings.model_fields_set:
        settings = settings.model_copy(update={"criterion": recipe.label.criterion})
    if not settings.sets:
        raise InputError("name labelled rows that were not trained on: --labels FILE, or eval.sets")
    rules = list(map(Rule.parse, settings.require))
    if rules and not settings.judges:
        raise InputError("--require is about the judges that you name; give a --judge")
    sets = {name: settings.load_each(name) for name in settings.sets}
    if len({Path(name).stem for name in sets}) < len(sets):
        raise InputError(
            "two of the sets have one name, so their results would collide; rename one"
        )
    keys = Keys.of(_judges(recipe, settings.judges))
    keys.announce()
    results = []
    for name, labelled in sets.items():
        runtime = Runtime(spending=Spending(settings, dry_run), keys=keys)
        folder = output / Path(name).stem
        judges = {criterion: _load_judges(recipe, criterion, runtime) for _, criterion in labelled}
        with ExitStack() as stack:
            if (journal := folder / "journal.jsonl").exists() or not dry_run:
                runtime.journal = stack.enter_context(open_journal(journal))
            for rows, criterion in labelled:
                chosen = sample(rows, settings.limit, recipe.seed)
                if dry_run:
                    plan = agreement_plan(chosen, judges[criterion])
                    print_table(f"dry run: {Path(name).name}, for {criterion}", ("", ""), plan)
                    continue
                result = agree(
                    Path(name).name,
                    chosen,
                    judges[criterion],
                    criterion=criterion,
                    output=folder / criterion if len(labelled) > 1 else folder,
                    stress_rows=settings.stress_rows,
                    seed=recipe.seed,
                    require=rules,
                )
                results.append(result)
        if (public := public_set(name)) and public.caution:
            warn(f"{name}: {public.caution}")
        say(f"{'would write' if dry_run else 'wrote'} tables, JSON and plots to {folder}")
    return results


def _load_judges(recipe: ScorerRecipe, criterion: Criterion, runtime: Runtime) -> list[Judge]:
    # Where nobody named the question, a judge of compliance stands in, with a warning.
    is_open = "criterion" not in recipe.eval.model_fields_set and criterion == "harm"
    judges = [
        load_stand_in(spec, runtime, criterion, model=model)
        if is_open
        else load_for(criterion, spec, runtime, model=model)
        for spec, model in _judges(recipe, recipe.eval.judges)
    ]
    if not judges and criterion.check:
        return [load_judge("check", runtime, criterion=criterion)]
    return judges


def _judges(
    recipe: ScorerRecipe, specs: Sequence[ComponentSpec]
) -> list[tuple[ComponentSpec, ModelSpec | None]]:
    judges = []
    for spec in specs:
        model = recipe.eval.model
        if spec.name == "teacher":
            spec, model = recipe.label.judge, recipe.label.chosen_model()
        elif spec.name == "final" and not Path("final").exists():
            if not (final := recipe.folder / "final").exists():
                raise InputError(
                    f"{final} does not exist; run `redgauge train scorer` on this config first"
                )
            spec = spec.model_copy(update={"name": str(final)})
        judges.append((spec, model))
    return judges
