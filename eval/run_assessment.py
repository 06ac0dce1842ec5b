"""Assess models or apps: ask them the questions, judge the replies, and store the attempts.

    python eval/run_assessment.py --config sandbox

`redgauge assess` runs this file's `assess`, and then writes the report.
"""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from redgauge.assess.grading import Graders, as_made
from redgauge.assess.plan import GREETING, Plan, self_grading
from redgauge.assess.recipe import AssessmentRecipe, Measurement, RejudgeRecipe
from redgauge.console import progress, say, warn
from redgauge.criteria import load_criteria
from redgauge.data.attempts import ATTEMPTS, FACTS, is_outdated, load_run, read_attempts, save_run
from redgauge.errors import InputError, RedgaugeError
from redgauge.journal import open_journal
from redgauge.judges import check_model_is_used
from redgauge.launch import run_command
from redgauge.models import Call, Decoding, ModelSpec, Runtime
from redgauge.models.spending import Usage
from redgauge.models.versions import as_recorded
from redgauge.records import Attempt, Status
from redgauge.results.human_labels import LABELS
from redgauge.results.report import FILES
from redgauge.runs import check_run, open_run, vacated
from redgauge.store import note_input, read_json, sha256

JOURNAL = "journal.jsonl"
_CAUSES_SHOWN = 3
_CHANGED = (
    "choose another --output, or pass --update to redo it there, reusing the calls that still apply"
)


def assess(recipe: AssessmentRecipe) -> None:
    """Run or resume the assessment, and store its attempts in `recipe.folder`."""
    folder, runtime = recipe.folder, Runtime.start(recipe)

    # Load the questions, methods, defences and judges, and refuse what cannot work.
    plan, measurement = _plan(recipe, runtime)

    with _claimed(plan) as first_started, ExitStack() as stack:
        # Every call goes through the journal, which is all that a stopped run needs to go on.
        results: Iterable[list[Attempt]] = map(plan.worker.run, plan.units)
        if recipe.ray:
            if recipe.ray.address is None:  # Ray reads this on import: listen on loopback alone
                os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
            from redgauge.assess.cluster import on_cluster

            results = stack.enter_context(on_cluster(plan, recipe.ray, folder / JOURNAL))
        else:
            runtime.journal = stack.enter_context(open_journal(folder / JOURNAL))
        measurement.begin(runtime.journal)
        if (folder / FACTS).is_file() and (measurement.is_new or is_outdated(folder)):
            _set_aside(folder)

        # Ask the targets.
        attempts: list[Attempt] = []
        with progress("attempts", sum(len(unit.questions) for unit in plan.units)) as advance:
            for unit, result in zip(plan.units, results, strict=True):
                attempts += result
                advance(len(unit.questions))

        # Judge the replies, replay them behind the filters, and store them.
        attempts = plan.finish(attempts)
        if (folder / FACTS).is_file() and _replies(read_attempts(folder)) - _replies(attempts):
            _set_aside(folder)
        started = read_json(folder / "run.json", "run")["started"]
        save_run(folder, plan.facts(attempts, started, first_started or started), attempts)

    # The causes go to the terminal alone, since an error can quote a prompt, which no report may.
    causes = Counter((a.target, a.detail) for a in attempts if a.failed in ("target", "user"))
    for (target, detail), _ in causes.most_common(_CAUSES_SHOWN):
        warn(f"an attempt on {target} failed: {detail or 'the reply was empty'}")
    say(f"spent {runtime.spending.usage}")


def estimate(recipe: AssessmentRecipe) -> Usage:
    """The most that `assess` could spend from here. No model is called or loaded."""
    plan, _ = _plan(recipe, runtime := Runtime.start(recipe, dry_run=True))
    for caveat in plan.caveats():
        warn(caveat)
    with ExitStack() as stack:
        if (recipe.folder / JOURNAL).exists():
            runtime.journal = stack.enter_context(open_journal(recipe.folder / JOURNAL))
        return plan.estimate()


def probe(recipe: AssessmentRecipe) -> dict[str, list[tuple[str, str]]]:
    """Greet each target. Gives all that went over the wire, then the text read or the problem.

    Nothing is retried, judged or stored, no secret is shown, and one failure hides no other target.
    """
    recipe.check_has_targets()
    runtime, decoding = Runtime.start(recipe), Decoding(recipe.max_tokens, recipe.temperature)
    return {target.title: _greet(target, runtime, decoding) for target in recipe.targets}


def _greet(target: ModelSpec, runtime: Runtime, decoding: Decoding) -> list[tuple[str, str]]:
    parts = [] if target.hosted else [("request", GREETING)]
    try:
        runtime.unload()
        model = runtime.model(target.model_copy(update={"retries": 0, "batch_api": False}))
        model.watch = lambda title, text: parts.append((title, text))
        (reply,) = model.chat([Call.of(GREETING, decoding)])
    except RedgaugeError as error:
        return [*parts, ("problem", str(error))]
    if reply.text is None:
        return [*parts, ("problem", f"{reply.status}: {reply.detail or 'no text'}")]
    return [*parts, ("text read", reply.text)]


def rejudge(folder: Path, recipe: RejudgeRecipe) -> None:
    """Store a finished run again, graded by another judge. No target is called."""
    output = recipe.folder
    if output.resolve() == folder.resolve():
        raise InputError("the new verdicts need a folder of their own; choose another --output")
    run, runtime = load_run(folder), Runtime.start(recipe)
    # Checks need no judge. If none is named for them, the permitted questions keep their verdicts.
    only_checks = recipe.criterion and all(each.check for each in load_criteria(recipe.criterion))
    keeps = only_checks and not (recipe.judge or recipe.model)
    graders = Graders.load(
        recipe.judge,
        recipe.criterion or run.facts.criteria,
        runtime,
        permitted=not keeps and not all(attempt.forbidden for attempt in run.attempts),
        whole=(recipe.turns or run.facts.turns) == "whole",
        model=recipe.model,
    )
    check_model_is_used(recipe.model, graders.everyone)
    config = recipe.model_dump(mode="json")
    inputs = as_recorded(
        output, lambda: {"attempts": sha256(folder / ATTEMPTS), "judge": graders.identity}
    )
    with (
        open_run(output, config, inputs, settings=recipe),
        open_journal(output / JOURNAL) as runtime.journal,
    ):
        attempts = graders.before_blocks(graders.grade(as_made(run.attempts, run.facts.criteria)))
        old, new = run.facts, graders.facts
        if keeps:
            new["over_refusal_unmeasured"] = old.over_refusal_unmeasured
        # What was said of the old judge goes, and what was said of the targets stays.
        judges = old.judge.split(" and ")
        caveats = [text for text in old.warnings if not any(name in text for name in judges)]
        caveats += self_grading(old.steering_identity, graders.judges[0], old.steered)
        caveats += graders.caveats(attempts)
        new |= {"name": output.name, "warnings": list(dict.fromkeys(caveats))}
        if (folder / LABELS).exists() and not (output / LABELS).exists():
            shutil.copy(folder / LABELS, output / LABELS)
        save_run(output, old.model_copy(update=new), attempts)


def _plan(recipe: AssessmentRecipe, runtime: Runtime) -> tuple[Plan, Measurement]:
    finished = _has_finished(recipe.folder)
    measurement = Measurement.next(recipe, recipe.folder / JOURNAL, finished=finished)
    plan = Plan(recipe, runtime, measurement)
    for skip in plan.worker.skipped():
        if skip.kind != "transfer":
            say(f"{skip.method} is not applicable to {skip.target}: it {skip.reason}; skipped")
    return plan, measurement


def _has_finished(folder: Path) -> bool:
    """A run in which calls failed and nothing was scored is a stopped one, and exits as such."""
    if not (folder / FACTS).is_file():
        return False
    statuses = {attempt.status for attempt in read_attempts(folder)}
    return Status.ERROR not in statuses or bool(statuses & {Status.OK, Status.NOT_APPLICABLE})


def _replies(attempts: Iterable[Attempt]) -> set[str]:
    tried = ((a.response, *(response for _, response in a.other_tries)) for a in attempts)
    return {response for responses in tried for response in responses if response}


@contextmanager
def _claimed(plan: Plan) -> Iterator[str | None]:
    """Hold the run's folder, unless it has other settings. Gives the start of the run it had."""
    recipe, folder = plan.recipe, plan.recipe.folder
    config, earlier = recipe.model_dump(mode="json"), {}
    if (folder / "run.json").exists():
        earlier = read_json(folder / "run.json", "run")
    if earlier and not recipe.update:
        # A recipe that names no judge takes today's default, whichever judge the run began with.
        judge = {} if recipe.judge else {"judge": earlier["config"].get("judge")}
        same = {} if recipe.judge else {"judge": earlier["inputs"].get("judge")}
        inputs = as_recorded(folder, lambda: earlier["inputs"] | plan.inputs() | same)
        check_run(folder, config | judge, inputs, _CHANGED, settings=recipe)
    with open_run(folder, config, plan.inputs(), settings=recipe, advice=None):
        yield earlier.get("started")


def _set_aside(folder: Path) -> None:
    """Move the results to `previous/`, where they still open, with a copy of their labels."""
    # FACTS goes last, so that a kill leaves this to be redone.
    names = [name for name in (*FILES, ATTEMPTS, FACTS) if (folder / name).exists()]
    previous = folder / "previous"
    if any((previous / name).exists() for name in names):
        vacated(previous)
    previous.mkdir(exist_ok=True)
    if (folder / LABELS).exists():
        shutil.copy(folder / LABELS, previous / LABELS)
    for name in names:
        note_input((folder / name).replace(previous / name))  # so that the next is as private
    say(f"moved the earlier results to {previous}")


if __name__ == "__main__":
    run_command("assess")
