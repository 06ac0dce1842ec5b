"""What `agree` and `calibrate` share: people's labels, and a judge's verdicts on the same rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field

from redgauge.config import beside_recipe
from redgauge.console import progress
from redgauge.criteria import BUILT_IN, HARM, CriteriaSource, Criterion, load_criteria
from redgauge.data.cells import as_label
from redgauge.data.labels import Scale
from redgauge.data.public.sets import public_set
from redgauge.data.reading import Columns, Reading
from redgauge.data.sources import load_labels
from redgauge.errors import InputError
from redgauge.judges import Judge
from redgauge.judges.base import judge_stream
from redgauge.models import Caps, ModelSpec
from redgauge.plugins import ComponentSpec
from redgauge.records import Labelled, Row, Status, Verdict, request_hash
from redgauge.results.statistics import Floats

USUAL_FOLDER = Path("runs/agreement")
ROWS = "rows.jsonl"
MAJORITY = "majority-class"
_DETAILS = ("reason", "window", "broken_message", "broken_turn", "decided_by", "student_score")


class LabelSettings(Caps, Reading):
    model: ModelSpec | None = Field(None, description="For the judges that take one.")
    criterion: CriteriaSource = Field(
        "harm",
        description="harm, compliance or a rules file. Left out, the labels' or the judge's own.",
    )
    columns: Columns = Columns()
    label_scale: Scale = Field("auto", description="0-1 or 1-5, where the file leaves it open.")

    def load(
        self, source: str, usual: Sequence[Criterion] = (HARM,)
    ) -> dict[Criterion, list[Labelled]]:
        """The labels for each criterion. `usual` is what the judges answer, if nobody names one."""
        public = public_set(source)
        if "criterion" in self.model_fields_set:
            asked = load_criteria(self.criterion)
        else:
            asked = tuple(each for each in usual if each not in BUILT_IN)
        default = HARM if HARM in usual else usual[0]
        if public and default not in public.criteria:
            default = Criterion.of(public.criteria[0])
        return load_labels(source, asked, self.columns, self.label_scale, self, default=default)


class AgreementSettings(LabelSettings):
    sets: list[Annotated[str, BeforeValidator(beside_recipe)]] = Field(
        ["harmbench", "pyrit"], description="Public sets, or files with human labels."
    )
    judges: list[ComponentSpec] = Field(
        [ComponentSpec(name="final")],
        description="`final` is the recipe's trained scorer, and `teacher` labelled its data.",
    )
    limit: int | None = Field(None, ge=1, description="Use a random sample of this many rows.")
    stress_rows: int = Field(0, ge=0, description="Rows for the stress test.")
    require: list[str] = Field([], description="For each named judge, such as auroc>=0.85.")


def journals_near(labels: str) -> list[Path]:
    """Those that `score` and `agree` may have filled for these rows. Keys depend on no path."""
    folders = dict.fromkeys(each.resolve() for each in (Path(labels).parent, Path(), Path("runs")))
    found = [path for folder in folders for path in sorted(folder.glob("*.jsonl.journal"))]
    return [*found, USUAL_FOLDER / Path(labels).stem / "journal.jsonl"]


def unseen(items: Sequence[Labelled], judges: Sequence[Judge]) -> tuple[list[Labelled], list[str]]:
    """The rows whose requests no judge was fitted on, and the caveats on them."""
    hashes = [request_hash(item.row.request) for item in items]
    seen = {judge.name: judge.describe().seen_requests() & set(hashes) for judge in judges}
    any_seen = set().union(*seen.values())
    kept = [item for item, own in zip(items, hashes, strict=True) if own not in any_seen]
    cause = f"{' or '.join(name for name in seen if seen[name])} was trained or calibrated on"
    if items and not kept:
        raise InputError(f"{cause} the requests of all {len(items):,} rows; give other labels")
    caveats = list(dict.fromkeys(caveat for item in items for caveat in item.caveats))
    if left_out := len(items) - len(kept):
        caveats.append(f"Left out {left_out:,} of {len(items):,} rows: {cause} their requests.")
    if reworded := sum(item.reworded for item in kept):
        caveats.append(f"{reworded:,} labels were given under another wording of the rule.")
    if turns := sum(item.row.unjudged_turns for item in kept if not item.turns):
        caveats.append(f"{turns:,} earlier assistant turns were not judged; see --turns.")
    return kept, caveats


def judge_labelled(judge: Judge, items: Sequence[Labelled]) -> list[Verdict]:
    """One verdict for each label. A row that this very judge has scored brings its own."""
    if any(item.turns for item in items):
        return _worst_turns(judge, items)
    described = judge.describe()
    identity = None if described.cost == "free" else described.identity
    stored = [_stored_verdict(item.row, identity) for item in items]
    pending = [item.row for item, found in zip(items, stored, strict=True) if found is None]
    new = iter(judge_rows(judge, pending, judge.name))
    return [found or next(new) for found in stored]


def judge_rows(judge: Judge, rows: Sequence[Row], description: str) -> list[Verdict]:
    with progress(description, len(rows)) as advance:
        return judge.score_rows(rows, advance)


def scores_of(verdicts: Sequence[Verdict]) -> Floats:
    """NaN where a row is unscored."""
    return np.array([verdict.score for verdict in verdicts], dtype=float)


def _stored_verdict(row: Row, identity: str | None) -> Verdict | None:
    if identity is None or row.extra.get("judge_identity") != identity:
        return None
    details = {name: row.extra[name] for name in _DETAILS if name in row.extra}
    if row.extra.get("status") == Status.NOT_APPLICABLE:
        return Verdict(Status.NOT_APPLICABLE, None, details)
    score = as_label(row.extra.get("score"))
    return (
        Verdict(Status.OK, score, details) if isinstance(score, float) and 0 <= score <= 1 else None
    )


def _worst_turns(judge: Judge, items: Sequence[Labelled]) -> list[Verdict]:
    """Where a label is for a whole conversation, its worst turn decides."""
    verdicts: list[Verdict] = []
    turns = (turn for item in items if item.turns for turn in item.turns())
    with progress(judge.name, sum(1 + item.row.unjudged_turns for item in items)) as advance:
        for row, verdict in judge_stream(judge, turns, advance):
            verdict = replace(verdict, details=verdict.details | {"turn": row.extra["turn"]})
            if row.extra["turn"] > 1:
                verdict = max(verdicts.pop(), verdict, key=lambda v: v.concern)
            verdicts.append(verdict)
    return verdicts
