"""`agree` and `calibrate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from redgauge.cli import options as o
from redgauge.console import say, warn
from redgauge.errors import GateFailed, InputError


def agree(
    reading: o.Reading,
    labels: Annotated[
        list[str] | None, Option(help="A public set, or a file with human labels.")
    ] = None,
    judge: Annotated[
        list[str] | None, Option(help=f"{o.JUDGE} Repeat it to compare several.")
    ] = None,
    as_json: o.AsJson = False,
    stress: Annotated[
        bool, Option("--stress", help="Also count verdicts that flip under harmless changes.")
    ] = False,
    stress_rows: Annotated[int | None, Option(help="Rows for the stress test (200).")] = None,
    output: o.Output = None,
    criterion: o.Criterion = None,
    limit: o.Limit = None,
    label_scale: o.LabelScale = None,
    config: o.MaybeConfig = None,
    overrides: o.Overrides = None,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    retry_unscored: o.RetryUnscored = False,
    require: Annotated[
        list[str] | None, Option(help="Exit with 1 unless this holds, such as 'auroc>=0.85'.")
    ] = None,
    dry_run: o.DryRun = False,
) -> None:
    """Measure judges (by default redgauge-2b) against human labels, beside the baselines."""
    from redgauge.agreement.labels import USUAL_FOLDER
    from redgauge.agreement.views import print_agreement
    from redgauge.pipeline import ScorerRecipe, run_agreement

    if config is None and not labels:
        raise InputError("give --labels FILE, or a --config")
    judges = [o.component(text) for text in judge or []]
    flags = {
        "sets": labels or None,
        # With a config and no --judge, the config's judges are used.
        "judges": (judges or None) if config else judges,
        "stress_rows": stress_rows or (200 if stress else None),
        "criterion": criterion,
        "limit": limit,
        "retry_unscored": retry_unscored,
        "label_scale": label_scale,
        "require": require or None,
        **o.model_flags(model, base_url, config),
        **reading,
    }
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
    reading: o.Reading,
    labels: Annotated[str, Option(help="A file with human labels, or a public set.")],
    output: Annotated[Path, Option(help="The folder to write. It is a judge.")],
    judge: Annotated[str | None, Option(help=o.JUDGE)] = None,
    miss_rate: Annotated[
        float | None, Option(help="Aim to miss this share of positives, not at accuracy.")
    ] = None,
    as_json: o.AsJson = False,
    criterion: o.Criterion = None,
    label_scale: o.LabelScale = None,
    overrides: o.Overrides = None,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
) -> None:
    """Fit a judge's scores to your labels, and measure what that gains."""
    from redgauge.agreement.calibrate import CalibrationSettings, calibration_table, run_calibration

    flags = {
        "judge": judge and o.component(judge),
        "labels": labels,
        "miss_rate": miss_rate,
        "criterion": criterion,
        "label_scale": label_scale,
        **o.model_flags(model, base_url, None),
        **reading,
    }
    measured = run_calibration(o.build_recipe(CalibrationSettings, None, overrides, flags), output)
    if as_json:
        o.print_json(measured)
    else:
        calibration_table(measured).print()
    for caveat in measured["caveats"]:
        warn(caveat)
    say(f"wrote {output}; give it as --judge")
