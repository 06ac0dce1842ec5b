"""`redgauge.rates`: the rates of scored rows, as a DataFrame."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from redgauge.data.labels import Scale
from redgauge.data.rows import Columns
from redgauge.errors import InputError
from redgauge.results.human_labels import may_have_labels
from redgauge.results.outcomes import CRITERION, load, of_rows
from redgauge.results.sheets import LabelsFile, with_labels
from redgauge.results.summary import caveats_of, groups_of

Rows: TypeAlias = pd.DataFrame | Sequence[Mapping[str, Any]]


def rates(
    scored: Rows | str | Path,
    *,
    by: str | Sequence[str] = (),
    labels: Rows | str | Path | None = None,
    sampled: bool = False,
    label_column: str | None = None,
    label_scale: Scale = "auto",
) -> pd.DataFrame:
    """A row for each criterion and each combination of the columns `by`, as `report` gives them.

    Its columns are those of `by`, `criterion`, `n`, `positives`, `unscored`, `not_applicable`,
    `rate`, `low` and `high`; `at_least` and `at_most`, which are the rate if no unscored row was a
    positive and if all were; and where there are labels, `corrected`, `corrected_low` and
    `corrected_high`. What cannot be measured is NaN. `attrs["caveats"]` lists what limits them.

    Args:
        scored: What `redgauge.score` returned, a scored file, or an assessment's folder, whose
            rows are also split by target, method and defence.
        by: Columns, paths such as `meta.app`, or periods such as `timestamp:week`.
        labels: People's labels by id, in place of any that are stored beside the file.
        sampled: Whether their rows were drawn at random. Only then do they correct a rate, unless
            redgauge drew them.
    """
    by = [by] if isinstance(by, str) else list(by or ())
    file = None
    if labels is not None:
        file = LabelsFile(labels, sampled, Columns(label=label_column), label_scale)
    if isinstance(scored, str | Path):
        keys = bool(file) or may_have_labels(Path(scored))
        results = load(Path(scored), by, keys)
    else:
        if isinstance(scored, pd.DataFrame):
            scored = scored.astype(object).where(scored.notna(), None).to_dict("records")
        if not (scored and {"status", "score", CRITERION} <= scored[0].keys()):
            raise InputError("these rows have no scores; give what redgauge.score returned")
        results = of_rows(scored, None, by, keys := bool(file))
    results = with_labels(results, file) if keys else results
    groups = groups_of(results)
    found = pd.DataFrame(
        [_line(group, results.outcomes["label"].notna().any()) for group in groups]
    )
    found.attrs["caveats"] = caveats_of(results)
    return found


def _line(group: Mapping[str, Any], labelled: bool) -> dict[str, Any]:
    shares = dict(zip(("rate", "low", "high"), group["rate"].values(), strict=True))
    shares |= {bound: group[bound]["value"] for bound in ("at_least", "at_most")}
    if labelled:
        ends = (group["corrected"] or dict.fromkeys(group["rate"])).values()
        shares |= zip(("corrected", "corrected_low", "corrected_high"), ends, strict=True)
    figures = {name: group[name] for name in ("n", "positives", "unscored", "not_applicable")}
    figures |= {name: float("nan") if share is None else share for name, share in shares.items()}
    return {f"by_{k}" if k in figures else k: v for k, v in group["by"].items()} | figures
