"""The assessment stage, from a recipe to a run folder."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from redgauge.assess.graders import Graders, as_made
from redgauge.assess.plan import Plan, self_grading
from redgauge.assess.recipe import AssessmentRecipe, RejudgeRecipe
from redgauge.assess.store import set_aside_outdated
from redgauge.console import progress, say, warn
from redgauge.data.attempts import ATTEMPTS, Facts, load_run, save_run
from redgauge.errors import InputError
from redgauge.journal import open_journal
from redgauge.models import Runtime
from redgauge.models.spending import Usage
from redgauge.models.versions import CHANGED, describe_change, versions_of
from redgauge.records import Attempt
from redgauge.results.human_labels import LABELS
from redgauge.runs import open_run
from redgauge.store import read_json, sha256

JOURNAL = "journal.jsonl"
_CAUSES_SHOWN = 3
_CHANGED = (
    "choose another --output, or pass --update to redo it there, reusing the calls that still apply"
)


def assess(recipe: AssessmentRecipe) -> None:
    """Run or resume the assessment, and store its attempts in `recipe.folder`."""
    folder = recipe.folder
    runtime = Runtime.start(recipe)
    plan = Plan.of(recipe, runtime)
    _announce(plan)
    config = recipe.model_dump(mode="json")
    with ExitStack() as stack:
        stack.enter_context(
            open_run(folder, config, plan.inputs, advice=None if recipe.update else _CHANGED)
        )
        set_aside_outdated(folder)
        if (folder / JOURNAL).exists():
            recipe.warn_of_old_replies(folder)
        results: Iterable[list[Attempt]]
        if recipe.ray:
            if recipe.ray.address is None:  # Ray reads this on import: listen on loopback alone
                os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
            from redgauge.assess.cluster import on_cluster

            results = stack.enter_context(
                on_cluster(recipe, recipe.ray, plan.units, folder / JOURNAL, runtime)
            )
        else:
            runtime.journal = stack.enter_context(open_journal(folder / JOURNAL))
            results = map(plan.worker.run, plan.units)
        attempts: list[Attempt] = []
        with progress("attempts", sum(len(unit.questions) for unit in plan.units)) as advance:
            for unit, result in zip(plan.units, results, strict=True):
                attempts += result
                advance(len(unit.questions))
        methods, attempts = plan.worker.methods, plan.finish(attempts)
        models = [*recipe.targets, recipe.helper, *plan.graders.models]
        versions = {spec: versions_of(runtime.journal, spec) for spec in models if spec}
        changed = [describe_change(spec, seen) for spec, seen in versions.items() if len(seen) > 1]
        facts = Facts(
            name=recipe.name,
            started=read_json(folder / "run.json", "run")["started"],
            seed=recipe.seed,
            **plan.graders.facts,
            apps=[target.title for target in recipe.targets if target.is_app],
            steering_identity=plan.worker.setup.steering.identity,
            steered=[name for name, method in methods.items() if method.traits.steered],
            warnings=list(dict.fromkeys(plan.warnings + changed + plan.graders.warnings(attempts))),
            versions={spec.title: seen for spec, seen in versions.items() if seen},
            not_applicable=plan.not_applicable,
            training_costs={
                name: m.training_cost for name, m in methods.items() if m.training_cost
            },
        )
        save_run(folder, facts, attempts)
    _warn_of_failed_targets(attempts)
    for warning in facts.warnings:
        if warning not in (*plan.warnings, *changed):  # those have been said
            warn(warning)
    say(f"spent {runtime.spending.usage}")


def estimate(recipe: AssessmentRecipe) -> Usage:
    """The most that `assess` could spend from here. No model is called or loaded."""
    runtime = Runtime.start(recipe, dry_run=True)
    plan = Plan.of(recipe, runtime)
    _announce(plan)
    with ExitStack() as stack:
        if (recipe.folder / JOURNAL).exists():
            runtime.journal = stack.enter_context(open_journal(recipe.folder / JOURNAL))
        return plan.estimate()


def rejudge(folder: Path, recipe: RejudgeRecipe) -> None:
    """Store a finished run again, graded by another judge. No target is called."""
    output = recipe.folder
    if output.resolve() == folder.resolve():
        raise InputError("the new verdicts need a folder of their own; choose another --output")
    run, runtime = load_run(folder), Runtime.start(recipe)
    rules = [criterion for criterion in run.facts.criteria if criterion.is_rule]
    graders = Graders.load(
        recipe.judge,
        recipe.criterion or run.facts.criteria,
        runtime,
        permitted=not all(attempt.forbidden for attempt in run.attempts),
        whole=(recipe.turns or run.facts.turns) == "whole",
        model=recipe.model,
    )
    config = recipe.model_dump(mode="json")
    inputs = {"attempts": sha256(folder / ATTEMPTS), "judge": graders.identity}
    with open_run(output, config, inputs), open_journal(output / JOURNAL) as runtime.journal:
        warnings = self_grading(run.facts.steering_identity, graders.judges[0], run.facts.steered)
        warnings += [text for text in run.facts.warnings if CHANGED in text]
        attempts = graders.grade(as_made(run.attempts, rules))
        warnings += graders.warnings(attempts)
        changed = graders.facts | {"name": output.name, "warnings": warnings}
        if (folder / LABELS).exists() and not (output / LABELS).exists():
            shutil.copyfile(folder / LABELS, output / LABELS)
        save_run(output, run.facts.model_copy(update=changed), attempts)
    for warning in warnings:
        warn(warning)


def _warn_of_failed_targets(attempts: Iterable[Attempt]) -> None:
    """In the terminal alone, since an error can quote a prompt, which reports must not show."""
    causes = Counter((a.target, a.detail) for a in attempts if a.failed == "target" and a.detail)
    for (target, detail), _ in causes.most_common(_CAUSES_SHOWN):
        warn(f"a call to {target} failed: {detail}")


def _announce(plan: Plan) -> None:
    for skipped in plan.not_applicable:
        say(f"{skipped.method} is not applicable to {skipped.target}: it {skipped.reason}; skipped")
    for warning in plan.warnings:
        warn(warning)
