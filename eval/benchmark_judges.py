"""Measure judges against people's labels. This is `redgauge agree`, and `make eval`.

python eval/benchmark_judges.py --labels pyrit --judge rubric --base-url http://localhost:8000/v1
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from redgauge.agreement.benchmark import agree
from redgauge.agreement.labels import journals_near, judge_labelled, unseen
from redgauge.agreement.metrics import METRICS
from redgauge.console import print_table, say
from redgauge.criteria import BUILT_IN, HARM, Criterion, load_criteria
from redgauge.data.sources import sample
from redgauge.errors import InputError
from redgauge.journal import open_journal, read_journals
from redgauge.judges import Judge, check_model_is_used, load_for, load_judges, load_stand_in
from redgauge.launch import run_command
from redgauge.models import ModelSpec, Runtime, Spending
from redgauge.models.runtime import Keys
from redgauge.models.spending import Usage
from redgauge.plugins import ComponentSpec
from redgauge.records import THRESHOLD, Labelled
from redgauge.results.gate import Requirement
from redgauge.store import job
from redgauge.training.recipe import ScorerRecipe

# A judge as it was named, or None for the default one, with the model that it may use.
Entrant = tuple[ComponentSpec | None, ModelSpec | None]


@job()
def benchmark_judges(
    recipe: ScorerRecipe, output: Path | None = None, dry_run: bool = False
) -> list[dict[str, Any]]:
    """Measure the judges on each set, into a folder for each under `output`.

    A dry run checks the labels and the judges' models, prints what would run, and has no results.
    """
    settings, output = recipe.eval, output or recipe.folder / "agreement"
    if not settings.sets:
        raise InputError("name labelled rows that were not trained on: --labels FILE, or eval.sets")
    if len({Path(name).stem for name in settings.sets}) < len(set(settings.sets)):
        raise InputError("two sets have one name, so their results would collide; rename one")
    required = [Requirement.parse(text, list(METRICS)) for text in settings.require]

    # 1. Who is measured, and which server gets which key.
    entrants = [_entrant(recipe, spec) for spec in settings.judges] or [(None, settings.model)]
    keys = Keys.of(entrants)
    keys.announce()

    # 2. The labels, for each question that they answer. All are read before anything is paid for.
    usual = _usual_criteria(recipe, entrants, Runtime(keys=keys))
    sets = {name: settings.load(name, usual) for name in settings.sets}
    measured = {criterion.name for labels in sets.values() for criterion in labels}
    if unknown := [each.text for each in required if each.criterion not in (None, *measured)]:
        raise InputError(f"{unknown[0]} is about a criterion that these labels do not answer")

    results = []
    for name, labels in sets.items():
        # 3. A judge for each question. The caps are for each set.
        runtime = Runtime(spending=Spending(settings, dry_run), keys=keys)
        judges = {criterion: _load(entrants, criterion, runtime) for criterion in labels}
        everyone = [judge for each in judges.values() for judge in each]
        check_model_is_used(settings.model, everyone)

        # 4. Their verdicts and the figures. No call that `score` or `agree` has made is made again.
        folder = output / Path(name).stem
        own, others = folder / "journal.jsonl", journals_near(name)
        journal = read_journals([own, *others]) if dry_run else open_journal(own, borrowing=others)
        with journal as runtime.journal:
            for criterion, rows in labels.items():
                if dry_run:
                    rows = sample(unseen(rows, judges[criterion])[0], settings.limit, recipe.seed)
                    plan = _plan(rows, judges[criterion])
                    print_table(f"dry run: {Path(name).name}, for {criterion}", ("", ""), plan)
                    continue
                result = agree(
                    Path(name).name,
                    rows,
                    judges[criterion],
                    criterion=criterion,
                    output=folder / criterion if len(labels) > 1 else folder,
                    stress_rows=settings.stress_rows,
                    seed=recipe.seed,
                    require=settings.require,
                    limit=settings.limit,
                )
                results.append(result)
        if (usage := runtime.spending.usage).calls and not dry_run:
            say(f"spent {usage}")
        say(f"{'would write' if dry_run else 'wrote'} tables, JSON and plots to {folder}")
    return results


def _entrant(recipe: ScorerRecipe, spec: ComponentSpec) -> Entrant:
    if spec.name == "teacher":
        return recipe.label.judge, recipe.label.chosen_model()
    if spec.name == "final" and not Path("final").exists():
        if not (final := recipe.folder / "final").exists():
            raise InputError(
                f"{final} does not exist; run `redgauge train scorer` on this config first"
            )
        spec = spec.model_copy(update={"name": str(final)})
    return spec, recipe.eval.model


def _usual_criteria(
    recipe: ScorerRecipe, entrants: Sequence[Entrant], runtime: Runtime
) -> Sequence[Criterion]:
    """What unmarked labels are taken to answer: the recipe's rules, or the judges' own question."""
    if "criterion" in recipe.eval.model_fields_set:
        return [HARM]
    if rules := [each for each in load_criteria(recipe.label.criterion) if each not in BUILT_IN]:
        return rules
    own = [load_judges(spec, None, runtime, model=model) for spec, model in entrants if spec]
    return list(dict.fromkeys(judge.criterion for each in own for judge in each)) or [HARM]


def _load(entrants: Sequence[Entrant], criterion: Criterion, runtime: Runtime) -> list[Judge]:
    """A judge of the other built-in criterion takes part as a baseline."""
    return [
        load_stand_in(spec, runtime, criterion, model=model)
        if criterion in BUILT_IN
        else load_for(criterion, spec, runtime, model=model)
        for spec, model in entrants
    ]


def _plan(rows: Sequence[Labelled], judges: Sequence[Judge]) -> list[tuple[str, str]]:
    """What a dry run says. No weights are downloaded and no server is called."""
    positives = sum(item.label >= THRESHOLD for item in rows)
    lines = [("labels", f"{len(rows):,} rows, {positives:,} of them positive")]
    for judge in judges:
        if (described := judge.describe()).cost == "free":
            lines.append((judge.name, "needs no model"))
            continue
        lines += [(judge.name, _placed(model)) for model in described.models]
        judge.runtime.spending.usage = Usage()
        judge_labelled(judge, rows)
        lines.append((judge.name, f"at most {judge.runtime.spending.usage}"))
    return lines


def _placed(model: ModelSpec) -> str:
    if model.hosted:
        return f"{model.name}, served at {model.base_url}"
    from redgauge.models.local.footprint import Footprint, describe_memory, describe_model

    memory, fits = describe_memory(Footprint.of(model).weights)
    return (
        f"{describe_model(model)}; {memory}{'' if fits else '; it will not fit in this many bits'}"
    )


if __name__ == "__main__":
    run_command("agree")
