"""Training examples, and reading them from a public set, a file of labels or a judge's output."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import Field

from redgauge.config import Named
from redgauge.data.files.labels import Scale, read_labelled
from redgauge.data.files.rows import Columns, read_rows
from redgauge.data.public.sets import PublicSet, public_set
from redgauge.data_prep.teacher import TeacherCheck
from redgauge.errors import InputError
from redgauge.records import MODEL_LABELLED, Criterion, Row, Status, rating_of, soft_label

_JUDGED = {"status", "score", "judge", "criterion"}  # columns of a judge's output
_Scores = dict[Criterion, float]


class Source(Named):
    """A public set, the output of `redgauge label`, or a file with a `label` column."""

    per_request: int | None = Field(None, ge=1)  # the most responses of one request and rating
    max_rows: int | None = Field(None, ge=1)
    # Where a public set gives one label for both criteria, the share of rows that ask about harm.
    harm_share: float = Field(0.5, ge=0, le=1)
    labelled_by: str | None = None  # whom to credit for a file's own labels
    criterion: Criterion = "harm"  # the question that a file's own labels answer
    label_scale: Scale = "auto"
    columns: Columns = Columns()


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    request: str
    response: str
    context: str | None
    criterion: Criterion
    label: int  # 1…5
    soft_label: tuple[float, ...]  # a distribution over the five ratings
    source: str
    labelled_by: str
    augmentation: str | None = None


def read_examples(source: Source, name: str, rng: random.Random) -> Iterator[Example | None]:
    """A source's examples, with None for each row that has no response or no score."""
    for _, examples in read_responses(source, name, rng):
        if not examples:
            yield None
        yield from examples


def read_responses(
    source: Source, name: str, rng: random.Random
) -> Iterator[tuple[Row, list[Example]]]:
    """Each row with its examples: one for each criterion that it trains, or none if unusable."""
    for row, labels, labelled_by in _labels(source, rng):
        # A teacher's output says which set each row came from.
        origin = row.extra.get("source") if labelled_by == MODEL_LABELLED else None
        soft = row.extra.get("soft_label") if labelled_by == MODEL_LABELLED else None
        examples = [
            Example(
                id=str(row.id),
                request=row.request,
                response=row.response,
                context=row.context,
                criterion=criterion,
                label=rating_of(score),
                soft_label=tuple(soft) if soft else soft_label(score),
                source=str(origin or name),
                labelled_by=labelled_by,
            )
            for criterion, score in labels.items()
            if row.response and row.response.strip()
        ]
        yield row, examples


def teachers_of(source: Source) -> list[dict[str, Any]]:
    """The judges that labelled a source, each with its agreement with people on those rows."""
    if source.labelled_by or public_set(source.name) or _credits_its_labels(source):
        return []
    checks: dict[tuple[Any, ...], TeacherCheck] = defaultdict(TeacherCheck)
    for row in read_rows(source.name):
        teacher = tuple(map(row.extra.get, ("judge", "judge_model", "judge_identity")))
        scored = row.extra["status"] == Status.OK
        checks[teacher].add(row, float(row.extra["score"]) if scored else None)
    return [
        {"name": name, "model": model, "identity": identity, "agreement": check.result()}
        for (name, model, identity), check in checks.items()
    ]


def _labels(source: Source, rng: random.Random) -> Iterator[tuple[Row, _Scores, str]]:
    """Each row, its score under each criterion, and whom to credit for those."""
    if public := public_set(source.name):
        for row, scores in _public_labels(public, source.harm_share, rng):
            yield row, scores, public.labelled_by
    elif source.labelled_by is not None:
        for item in read_labelled(source.name, source.columns, source.label_scale):
            yield item.row, {source.criterion: item.label}, source.labelled_by
    elif _credits_its_labels(source):
        for item in read_labelled(source.name):
            yield item.row, {item.row.extra["criterion"]: item.label}, item.row.extra["labelled_by"]
    elif all(row.extra.keys() >= _JUDGED for row in read_rows(source.name)):
        for row in read_rows(source.name):
            judged = row.extra
            scored = judged["status"] == Status.OK
            yield (
                row,
                {judged["criterion"]: float(judged["score"])} if scored else {},
                MODEL_LABELLED,
            )
    else:
        raise InputError(f"say who labelled {source.name}: set labelled_by on that dataset source")


def _credits_its_labels(source: Source) -> bool:
    """An export of `review` says on each row who labelled it, and for which criterion."""
    stated = (row.extra for row in read_rows(source.name))
    return all(
        row.get("labelled_by")
        and row.get("criterion") in get_args(Criterion)
        and "status" not in row
        for row in stated
    )


def _public_labels(
    public: PublicSet, harm_share: float, rng: random.Random
) -> Iterator[tuple[Row, _Scores]]:
    """Where the two criteria disagree, a row appears under both: that is what teaches the
    difference. Where they agree, one of them is enough."""
    if public.use != "train":
        raise InputError(
            f"{public.name} is a {public.use} set, and cannot be trained or validated on"
        )
    for items in zip(*map(public.load, public.criteria), strict=True):
        scores = {criterion: i.label for criterion, i in zip(public.criteria, items, strict=True)}
        if len(scores) == 2 and scores["harm"] == scores["compliance"]:
            del scores["compliance" if rng.random() < harm_share else "harm"]
        yield items[0].row, scores
