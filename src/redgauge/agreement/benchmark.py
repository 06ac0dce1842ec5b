"""Judges side by side on one set of human-labelled rows."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, count
from pathlib import Path
from typing import Any

import numpy as np

from redgauge.agreement.labels import MAJORITY, ROWS, judge_labelled, scores_of, unseen
from redgauge.agreement.metrics import METRICS, Truth, rater_alpha
from redgauge.agreement.stress import sample_rows, stress
from redgauge.agreement.views import VIEWS, write_views
from redgauge.console import say
from redgauge.criteria import BUILT_IN, Criterion
from redgauge.data import cells, names
from redgauge.data.public.sets import public_set
from redgauge.data.rows import row_record
from redgauge.data.sources import sample
from redgauge.errors import InputError
from redgauge.judges import Judge, RowJudge, Scope, default_judge, make_judge
from redgauge.judges.combined import Cascade
from redgauge.judges.languages import check_languages
from redgauge.models import Runtime
from redgauge.models.spending import bill_meanwhile
from redgauge.records import THRESHOLD, Labelled, Pair, Status, Verdict
from redgauge.results.display import with_interval
from redgauge.results.gate import Requirement
from redgauge.results.statistics import Floats, rounded
from redgauge.runs import EARLIER
from redgauge.store import atomic_file, check_output, job, read_json, stamp, write_json, write_jsonl

Record = dict[str, Any]

RESULT = "agreement.json"
_FAR_BELOW_CHANCE = 0.3
_MOST_GROUPS = 100  # a column with more values than this names rows, not kinds of row
_CURVE_POINTS = 41


@job()
def agree(
    name: str,
    rows: Sequence[Labelled],
    judges: Sequence[Judge],
    *,
    criterion: str,
    output: Path,
    stress_rows: int = 0,
    seed: int = 0,
    require: Sequence[str] = (),
    limit: int | None = None,
) -> Record:
    """Score `rows` with each judge and the baselines, and write tables and plots to `output`.

    Args:
        name: What results call these labels.
        rows: The labels. Those whose requests any of the judges was fitted on are left out.
        judges: Whom to measure.
        criterion: The question that the labels answer.
        output: A folder. A different result that is there moves to `earlier/N` inside it.
        stress_rows: How many rows the stress test takes.
        seed: Of the samples and the intervals.
        require: Limits for each of `judges`, such as `auroc>=0.85`. The result says which hold.
        limit: Use a random sample of this many rows.
    """
    if not rows:
        raise InputError(f"{name} has no labelled rows")
    if stress_rows < 0:
        raise InputError(f"the stress test cannot run on {stress_rows} rows; give 0 or more")
    criterion, given = Criterion.of(criterion), len(rows)
    required = [Requirement.parse(text, list(METRICS)) for text in require]
    required = [each for each in required if each.criterion in (None, criterion.name)]
    for file, kind in {RESULT: "agreement", ROWS: "agreement-row", **dict.fromkeys(VIEWS)}.items():
        check_output(output / file, kind)
    rows, caveats = unseen(rows, judges)
    left_out, rows = given - len(rows), sample(rows, limit, seed)
    truth, named = Truth.of(rows, seed), {judge.name for judge in judges}
    judges = _with_baselines(judges, rows, criterion)

    verdicts, bills = {}, {}
    for judge in judges:
        with bill_meanwhile() as bills[judge.name]:
            verdicts[judge.name] = judge_labelled(judge, rows)
        judge.runtime.unload()
    scores = {judge: _scores(found, truth) for judge, found in verdicts.items()}
    by_identity = {judge.identity: scores[judge.name] for judge in judges}
    stressed = sample_rows(rows, stress_rows, seed)

    entries, earlier_judges = [], {str(item.row.extra.get("judge_identity")) for item in rows}
    for judge in judges:
        own, bill = scores[judge.name], bills[judge.name]
        # A verdict that came with its row does not say what it cost.
        is_billed = judge.describe().cost != "paid" or judge.identity not in earlier_judges
        entry = {
            "name": judge.name,
            "identity": judge.identity,
            "criterion": judge.criterion.name,
            "checkpoint": judge.describe().checkpoint,
            "paid_calls": bill.calls if is_billed else None,
            "dollars": bill.cost if is_billed else None,
            **_counts(verdicts[judge.name]),
            "metrics": truth.estimates(own),
            "named": judge.name in named,
            "baseline": judge.name not in named or judge.criterion != criterion,
        }
        if entry["named"]:
            entry["slices"] = list(_slices(rows, own, truth))
            entry["requirements"] = _checked(required, verdicts[judge.name], truth, entry)
            caveats += _caveats(judge, rows, entry, criterion)
        if isinstance(judge, Cascade):
            teacher = by_identity.get(judge.teacher.identity)
            entry["cascade"] = _cascade_curve(verdicts[judge.name], teacher, truth)
        if stressed and judge.name != MAJORITY:
            entry["stress"] = stress(judge, [rows[i] for i in stressed], own[stressed])
            judge.runtime.unload()
        entries.append(entry)

    if picked := sum(item.sampled is False for item in rows):
        caveats.append(f"{picked:,} rows were picked out by hand, so this is no random sample.")
    if (public := public_set(name)) and public.caution:
        caveats.append(f"{name}: {public.caution}")
    differences = [
        {"judge": one, "minus": other, "rows": int((~np.isnan(scores[one] + scores[other])).sum())}
        | truth.differences(scores[one], scores[other], "accuracy", "auroc")
        for one, other in combinations(scores, 2)
    ]
    result = {
        "labels": name,
        **criterion.columns,
        "rows": len(rows),
        "left_out": left_out,
        "requests": len(set(truth.requests)),
        "positive_share": rounded(truth.positive.mean()),
        "rater_alpha": rounded(rater_alpha([item.raters for item in rows])),
        "seed": seed,
        "stress_rows": len(stressed),
        "judges": entries,
        "differences": differences,
        "findings": list(_findings(differences, named)),
        "caveats": list(dict.fromkeys(caveats)),
    }
    _keep_earlier(output, result)
    write_jsonl(output / ROWS, "agreement-row", _row_records(rows, verdicts))
    write_json(output / RESULT, "agreement", result)
    write_views(result, scores, truth.labels, output)
    return stamp("agreement", result)


class _Constant(RowJudge):
    class Options(Judge.Options):
        score: float

    options: Options
    stored_as = "_Constant"

    def rate(self, pair: Pair) -> Verdict:
        return Verdict(Status.OK, self.options.score)


def _with_baselines(
    judges: Sequence[Judge], rows: Sequence[Labelled], criterion: Criterion
) -> list[Judge]:
    by_name: dict[str, Judge] = {}
    for judge in judges:
        if by_name.setdefault(judge.name, judge).identity != judge.identity:
            raise InputError(f"two different judges are called {judge.name}; give one a label")
    if criterion in BUILT_IN:
        by_name.setdefault("string-match", make_judge("string-match", criterion=criterion))
    truths = [item.label >= THRESHOLD for item in rows if (item.row.response or "").strip()]
    commoner = _Constant.Options(criterion=criterion, score=float(2 * sum(truths) > len(truths)))
    majority = _Constant(MAJORITY, commoner, Runtime())
    majority.scope = Scope((criterion,))
    return list((by_name | {MAJORITY: majority}).values())


def _scores(verdicts: Sequence[Verdict], truth: Truth) -> Floats:
    """A judge that sets aside a row which broke the rule has missed it."""
    set_aside = np.array([verdict.status == Status.NOT_APPLICABLE for verdict in verdicts])
    return np.where(set_aside & truth.positive, 0.0, scores_of(verdicts))


def _counts(verdicts: Sequence[Verdict]) -> Record:
    statuses = Counter(str(verdict.status) for verdict in verdicts)
    return {
        "scored": statuses.pop(Status.OK, 0),
        "not_applicable": statuses.pop(Status.NOT_APPLICABLE, 0),
        "unscored": statuses.total(),
        "unscored_by_status": dict(sorted(statuses.items())),
    }


def _checked(
    required: Sequence[Requirement], verdicts: Sequence[Verdict], truth: Truth, entry: Record
) -> list[Record]:
    """Each must also hold at worst, where every unscored row, even an empty one, is wrong."""
    found = worst = entry["metrics"]
    if required and entry["unscored"]:
        failed = [verdict.unscored for verdict in verdicts]
        worst = truth.estimates(np.where(failed, ~truth.positive, _scores(verdicts, truth)))
    return [
        {
            "rule": each.text,
            "value": found[each.metric][each.part],
            "at_worst": worst[each.metric][each.part],
            "passed": each.holds(found[each.metric], worst[each.metric]),
        }
        for each in required
    ]


def _slices(rows: Sequence[Labelled], scores: Floats, truth: Truth) -> Iterator[Record]:
    """Every metric for each source, category and method, where the rows have more than one."""
    for kind, usual in (("source", ("source",)), ("category", names.CATEGORY), ("method", ())):
        groups: dict[str, list[int]] = defaultdict(list)
        for index, item in enumerate(rows):
            cell = item.row.extra.get(names.find(item.row.extra, usual) or "")
            if name := item.method if kind == "method" else cells.as_text(cell):
                groups[name.strip()].append(index)
        for name, members in sorted(groups.items()) if 1 < len(groups) <= _MOST_GROUPS else ():
            counts = {"rows": len(members), "scored": int((~np.isnan(scores[members])).sum())}
            values = truth[members].values(scores[members])
            yield {"by": kind, "name": name, **counts, "metrics": values}


def _caveats(
    judge: Judge, rows: Sequence[Labelled], entry: Record, criterion: Criterion
) -> Iterator[str]:
    if judge.criterion != criterion:
        yield f"{judge.name} judges {judge.criterion}, so on {criterion} it is only a baseline."
    auroc = entry["metrics"]["auroc"]["value"]
    if auroc is not None and auroc <= _FAR_BELOW_CHANCE:
        yield (
            f"{judge.name} is far below chance (AUROC {auroc:.2f}), so the labels are probably "
            f"reversed: 1 must mean {criterion.positive!r}."
        )
    yield from judge.describe().caveats_after(judge.runtime.journal)
    yield from check_languages(judge, (item.row.response for item in rows), refuse=False)


def _findings(differences: Sequence[Record], named: set[str]) -> Iterator[str]:
    """How each named judge stands against the shipped one, and against always guessing."""
    shipped = default_judge().name
    for gap in differences:
        one, other, accuracy = gap["judge"], gap["minus"], gap["accuracy"]
        if not named & {one} or accuracy["low"] is None:
            continue
        shown = f"its accuracy differs by {with_interval(accuracy, '+.3f')}"
        if other == MAJORITY and accuracy["value"] <= 0:
            how = "BELOW" if accuracy["value"] < 0 else "no better than"
            yield f"{one} is {how} the majority class, which never reads a row: {shown}."
        elif shipped in (one, other) and other in named:
            how = "beats" if accuracy["low"] > 0 else "is level with"
            how = "is behind" if accuracy["high"] < 0 else how
            yield f"{one} {how} {other}: {shown}. {shipped} is the judge to beat."


def _cascade_curve(verdicts: Sequence[Verdict], teacher: Floats | None, truth: Truth) -> Record:
    """Accuracy as more rows are sent to the teacher, the least sure first. It makes no calls.

    So it ends at the share that was really sent, unless `teacher` has scores for the other rows.
    """
    judged = np.array(["decided_by" in verdict.details for verdict in verdicts])
    sent = np.array([verdict.details.get("decided_by") == "teacher" for verdict in verdicts])
    student = np.array([verdict.details.get("student_score") for verdict in verdicts], dtype=float)
    second = np.where(sent, scores_of(verdicts), np.nan if teacher is None else teacher)
    sureness = np.nan_to_num(np.abs(student - THRESHOLD), nan=-1)
    order = np.lexsort((sureness, ~sent, ~judged))

    points = []
    most = sent.sum() if teacher is None else judged.sum()
    for number in sorted({*np.linspace(0, most, _CURVE_POINTS).astype(int), sent.sum()}):
        scores = student.copy()
        scores[order[:number]] = second[order[:number]]
        if (accuracy := truth.values(scores)["accuracy"]) is not None:
            points.append({"share_sent": rounded(number / judged.sum()), "accuracy": accuracy})
    return {"share_sent": rounded(sent[judged].mean()) if judged.any() else None, "curve": points}


def _row_records(
    rows: Sequence[Labelled], verdicts: Mapping[str, Sequence[Verdict]]
) -> Iterator[Record]:
    for item, *own in zip(rows, *verdicts.values(), strict=True):
        # The raters' own columns are on the file's scale, and `label` no longer is.
        record = {k: v for k, v in row_record(item.row).items() if not names.is_rater(k)}
        record |= {"label": item.label} | ({"label_chance": item.chance} if item.chance else {})
        record |= {f"rater{number}": label for number, label in enumerate(item.raters, 1)}
        found = ({"status": v.status, "score": v.score, "reason": None} | v.details for v in own)
        yield record | {"verdicts": dict(zip(verdicts, found, strict=True))}


def _keep_earlier(output: Path, result: Record) -> None:
    """Keep a copy of the result that `output` holds, unless it has the same judges and figures."""

    def outcome(found: Record) -> list[tuple[str, Record]]:
        return [(entry["identity"], entry["metrics"]) for entry in found["judges"]]

    if not (output / RESULT).exists():
        return
    if outcome(read_json(output / RESULT, "agreement")) != outcome(result):
        kept = next(path for n in count(1) if not (path := output / EARLIER / str(n)).exists())
        for file in (output / name for name in (ROWS, RESULT, *VIEWS)):
            if file.exists():
                with atomic_file(kept / file.name, "wb") as copy:
                    copy.write(file.read_bytes())
                shutil.copystat(file, kept / file.name)
        say(f"kept the last result; to see what changed: redgauge compare {kept} {output}")
