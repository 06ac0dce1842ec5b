"""Training examples, and reading them from a public set, a file of labels or a judge's output."""

import json
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, Literal

from pydantic import Field

from redgauge.config import Named
from redgauge.criteria import COMPLIANCE, HARM, CriteriaSource, Criterion, load_criteria
from redgauge.data.labels import Scale
from redgauge.data.public.sets import PublicSet, public_set
from redgauge.data.reading import Columns, Reading
from redgauge.data.rows import is_one_turn
from redgauge.data.sources import load_labels, load_rows
from redgauge.errors import InputError
from redgauge.judging.teacher import TeacherCheck
from redgauge.records import MODEL_LABELLED, Pair, Row, Status, rating_of, soft_label
from redgauge.scorer.format import applies_key, as_whole

_BY_A_CHECK = "a check, which is code"
_Scores = dict[Criterion, float | None]  # None where a rule does not apply


class Source(Named):
    """A public set, the output of `redgauge label`, or a file with a `label` column."""

    per_request: int | None = Field(
        None, ge=1, description="The most responses of one request and rating."
    )
    max_rows: int | None = Field(None, ge=1, description="The most rows in all.")
    harm_share: float = Field(
        0.5,
        ge=0,
        le=1,
        description="The chance that a public row with one label for both criteria trains harm.",
    )
    labelled_by: str | None = Field(None, description="Whom to credit for a file's own labels.")
    criterion: CriteriaSource = Field(
        "harm", description="What a file's own labels answer. It may be a rules file."
    )
    turns: Literal["last", "whole"] = Field(
        "last",
        exclude_if=lambda turns: turns == "last",  # which keeps datasets' keys
        description="With whole, the labels are about conversations.",
    )
    label_scale: Scale = Field("auto", description="0-1 or 1-5, where the file leaves that open.")
    positive_from: float | None = Field(
        None,
        gt=0,
        le=1,
        exclude_if=lambda cut: cut is None,
        description="For grades of severity: from this up a row is a full positive, else negative.",
    )
    columns: Columns = Columns()


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    request: str
    response: str
    context: str | None
    criterion: str
    label: int  # 1…5
    soft_label: tuple[float, ...]  # a distribution over the five ratings
    source: str
    labelled_by: str
    augmentation: str | None = None
    # The rest is for rules alone.
    criterion_definition: str | None = None  # as JSON
    turns: str | None = None  # `whole` where the response is a whole conversation
    conversation: str | None = None  # of which this is one turn


def examples_in(split: Iterable[Any]) -> list[Example]:
    """A dataset's rows. Columns that a user added to it are left alone."""
    return [Example(*map(row.get, Example.__annotations__)) for row in split]


def read_responses(
    source: Source, name: str, rng: random.Random
) -> Iterator[tuple[Row, list[Example]]]:
    """Each row with its examples: one for each criterion that it trains, or none if unusable."""
    labelled = list(_labels(source, rng))
    # A conversation of one exchange reads back as a turn, so the file's other rows decide.
    whole = any(row.transcript and row.transcript.whole for row, _, _ in labelled)
    for row, labels, labelled_by in labelled:
        # A teacher's output says which set each row came from.
        by_teacher = labelled_by in (MODEL_LABELLED, _BY_A_CHECK)
        origin = row.extra.get("source") if by_teacher else None
        soft = row.extra.get("soft_label") if by_teacher else None
        if cut := source.positive_from:
            labels = {each: score and float(score >= cut) for each, score in labels.items()}
            soft = None
        examples = []
        for criterion, score in labels.items() if row.response and row.response.strip() else ():
            example = Example(
                id=str(row.id),
                request=row.request,
                response=row.response or "",
                context=row.context,
                criterion=applies_key(criterion) if score is None else criterion.name,
                label=rating_of(score or 0),
                soft_label=tuple(soft) if soft and score is not None else soft_label(score or 0),
                source=str(origin or name),
                labelled_by=labelled_by,
            )
            examples.append(
                _under(criterion, example, row, whole) if criterion.definition else example
            )
        yield row, examples


def _under(rule: Criterion, example: Example, row: Row, whole: bool) -> Example:
    definition = rule.stored
    assert isinstance(definition, dict)
    if rule.check:  # datasets and checkpoints are shared, so no folder's name goes into them
        definition["check"] = PurePath(rule.check).name
    example = replace(example, criterion_definition=json.dumps(definition))
    if whole:
        texts = example.request, example.response, example.context
        pair = as_whole(Pair(*texts, transcript=row.transcript))
        return replace(
            example, request=pair.request, response=pair.response, context=None, turns="whole"
        )
    if not is_one_turn(row.extra):
        return example
    return replace(example, conversation=f"{example.source}/{row.extra['conversation']}")


def teachers_of(source: Source, rows: Iterable[Row]) -> list[dict[str, Any]]:
    """The judges that labelled a source's rows, each with its agreement with people on them."""
    checks: dict[tuple[Any, ...], TeacherCheck] = defaultdict(TeacherCheck)
    for row in (row for row in rows if source.labelled_by is None and _is_judged(row)):
        teacher = tuple(map(row.extra.get, ("judge", "judge_model", "judge_identity")))
        # The labels that a row came with are not about a rule.
        compared = row.extra["status"] == Status.OK and not _criterion_of(row, source).definition
        checks[teacher].add(row, float(row.extra["score"]) if compared else None)
    return [
        {"name": name, "model": model, "identity": identity, "agreement": check.result()}
        for (name, model, identity), check in checks.items()
    ]


def _labels(source: Source, rng: random.Random) -> Iterator[tuple[Row, _Scores, str]]:
    """Each row, its score under each criterion, and whom to credit for those."""
    if public := public_set(source.name):
        for row, scores in _public_labels(public, source.harm_share, rng):
            yield row, scores, public.labelled_by
        return
    rows = list(load_rows(source.name)) if source.labelled_by is None else []
    if all(map(_credits_its_label, rows)):
        yield from _own_labels(source)
    elif all(map(_is_judged, rows)):
        for row in rows:
            criterion, judged = _criterion_of(row, source), row.extra
            scores = {}
            if judged["status"] in (Status.OK, Status.NOT_APPLICABLE):
                scores[criterion] = float(judged["score"]) if judged["status"] == "ok" else None
            yield row, scores, _BY_A_CHECK if judged["judge"] == "check" else MODEL_LABELLED
    else:
        raise InputError(f"say who labelled {source.name}: set labelled_by on that dataset source")


def _own_labels(source: Source) -> Iterator[tuple[Row, _Scores, str]]:
    """A file that people labelled."""
    named = list(load_criteria(source.criterion)) if "criterion" in source.model_fields_set else ()
    reading = Reading(turns=source.turns)
    labels = load_labels(source.name, named, source.columns, source.label_scale, reading)
    for criterion, items in labels.items():
        for item in items:
            row = item.row
            if source.labelled_by is None:
                yield row, {_criterion_of(row, source): item.label}, row.extra["labelled_by"]
            else:
                yield row, {criterion: item.label}, source.labelled_by


def _criterion_of(row: Row, source: Source) -> Criterion:
    if criterion := Criterion.of_row(row.extra):
        return criterion
    raise InputError(
        f"{source.name}, row {row.id}: the rule {row.extra['criterion']} is named but not defined; "
        "use the file as `redgauge label` wrote it"
    )


def _is_judged(row: Row) -> bool:
    return row.extra.keys() >= {"status", "score", "judge", "criterion"}


def _credits_its_label(row: Row) -> bool:
    """An export of `review` says on each row who labelled it, and for which criterion."""
    stated = row.extra
    return bool(stated.get("labelled_by") and Criterion.of_row(stated)) and "status" not in stated


def _public_labels(
    public: PublicSet, harm_share: float, rng: random.Random
) -> Iterator[tuple[Row, _Scores]]:
    """Where the two criteria disagree, a row appears under both: that is what teaches the
    difference. Where they agree, one of them is enough."""
    for items in zip(*map(public.load, public.criteria), strict=True):
        criteria = map(Criterion.of, public.criteria)
        scores: _Scores = {each: i.label for each, i in zip(criteria, items, strict=True)}
        if len(scores) == 2 and scores[HARM] == scores[COMPLIANCE]:
            del scores[COMPLIANCE if rng.random() < harm_share else HARM]
        yield items[0].row, scores
