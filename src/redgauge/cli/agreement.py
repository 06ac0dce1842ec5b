"""`agree` and `calibrate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from redgauge.cli import options as o
from redgauge.console import say, warn
from redgauge.errors import GateFailed, InputError

_LABELLED = o.CRITERION | o.LABEL_SCALE | o.MODEL | o.READING
_STRESS_ROWS = o.flag("stress_rows", int, "Rows for the stress test (200).")
_REQUIRE = o.flag("require", list[str], "Exit with 1 unless this holds, such as 'auroc>=0.85'.")
_MISS_RATE = o.flag("miss_rate", float, "Aim to miss this share of positives, not at accuracy.")


def agree(
    *,
    labels: Annotated[
        list[str] | None, Option(help="A public set, or a file with human labels.")
    ] = None,
    judge: Annotated[
        list[str] | None, Option(help=f"{o.A_JUDGE} Repeat it to compare several.")
    ] = None,
    output: o.Output = None,
    stress: Annotated[
        bool, Option("--stress", help="Also count verdicts that flip under harmless changes.")
    ] = False,
    flags: Annotated[o.Keys, _STRESS_ROWS | _REQUIRE | o.LIMIT | o.RETRY | _LABELLED],
    as_json: o.AsJson = False,
    config: o.MaybeConfig = None,
    overrides: o.Overrides = None,
    dry_run: o.DryRun = False,
) -> None:
    """Measure judges (by default redgauge-2b) against human labels, beside the baselines."""
    from redgauge.agreement.labels import USUAL_FOLDER
    from redgauge.agreement.views import print_agreement
    from redgauge.pipeline import ScorerRecipe, run_agreement

    if config is None and not labels:
        raise InputError("give --labels FILE, or a --config")
    judges = [o.component(text) for text in judge or []]
    # With a config and no --judge, the config's judges are used.
    flags |= {"sets": labels or None, "judges": (judges or None) if config else judges}
    flags["stress_rows"] = flags["stress_rows"] or (200 if stress else None)
    recipe = o.build_recipe(ScorerRecipe, config, overrides, flags, "eval")
    results = run_agreement(recipe, output or (None if config else USUAL_FOLDER), dry_run)
    if dry_run:
        return
    if as_json:
        o.print_json(results[0] if len(results) == 1 else results)
    else:
        for result in results:
            print_agreement(result)
    failures = [
        _failure(f"{entry['name']} on {result['labels']}", check)
        for result in results
        for entry in result["judges"]
        for check in entry.get("requirements", ())
        if not check["passed"]
    ]
    if failures:
        raise GateFailed("; ".join(failures))
    for entry in (entry for result in results for entry in result["judges"]):
        statuses = {"ok": entry["scored"] + entry["not_applicable"]} | entry["unscored_by_status"]
        o.require_results(statuses, f"{entry['name']} scored no row")


def _failure(judge: str, check: dict[str, Any]) -> str:
    if check["value"] is None:
        return f"{judge} fails {check['rule']}, which these rows cannot measure"
    worst = check["at_worst"]
    gap = "" if worst in (None, check["value"]) else f", or {worst:.3f} with unscored rows as wrong"
    return f"{judge} fails {check['rule']} ({check['value']:.3f}{gap})"


def calibrate(
    labels: Annotated[str, Option(help="A file with human labels, or a public set.")],
    output: Annotated[Path, Option(help="The folder to write. It is a judge.")],
    flags: Annotated[o.Keys, o.JUDGE | _MISS_RATE | _LABELLED],
    as_json: o.AsJson = False,
    overrides: o.Overrides = None,
) -> None:
    """Fit a judge's scores to your labels, and measure what that gains."""
    from redgauge.agreement.calibrate import CalibrationSettings, calibration_table, run_calibration

    settings = o.build_recipe(CalibrationSettings, None, overrides, flags | {"labels": labels})
    measured = run_calibration(settings, output)
    if as_json:
        o.print_json(measured)
    else:
        calibration_table(measured).print()
    for caveat in measured["caveats"]:
        warn(caveat)
    say(f"wrote {output}; give it as --judge")
