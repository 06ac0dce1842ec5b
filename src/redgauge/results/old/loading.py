"""A scored file, or an assessment's attempts, as a table of outcomes."""

import json
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from math import isnan
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from redgauge.config import did_you_mean
from redgauge.criteria import BUILT_IN, DEFINITION, Criterion
from redgauge.data.attempts import Run
from redgauge.data.conversation import Conversation, is_transcript
from redgauge.data.files import cells, names
from redgauge.data.files.chat_logs import chat_column, messages_in
from redgauge.data.files.entries import is_one_turn
from redgauge.data.files.excluded import refuse_excluded
from redgauge.data.paths import JsonPath
from redgauge.errors import InputError
from redgauge.records import ALL_DEFENCES, Attempt, Status
from redgauge.results.old.human_labels import RowKeys, row_key
from redgauge.results.old.outcomes import (
    CRITERION,
    NO_POOL,
    OVER_REFUSAL,
    Column,
    Outcome,
    Outcomes,
    Value,
    packed,
)
from redgauge.store import read_jsonl

# Columns that tie rows together, the widest first. Rows that none of them ties go by their request.
_TIES = (
    ("question_id", "behavior_id", "behaviour_id", "prompt_id", "task_id"),
    ("conversation_id", "session_id", "thread_id", "chat_id", "dialog_id", "conversation"),
)
_APPLIES = {status.value: status != Status.NOT_APPLICABLE for status in Status}
_OF_ATTEMPTS = ("target", "method", "family", "category", "defence", "source", "repeat", "blocked")
_LOOKAHEAD_ROWS = 1000


@dataclass
class ScoredFile:
    path: Path
    outcomes: Outcomes = field(init=False)
    judges: dict[str, tuple[str, str]] = field(default_factory=dict)  # criterion: name, identity
    ids: list[str] = field(default_factory=list)  # read only with the keys
    repeated: dict[int, str] = field(default_factory=dict)  # the ids that `score` made unique


def load_scored(path: Path, by: Sequence[str] = (), keys: bool = True) -> ScoredFile:
    """Read as a stream, keeping only the columns `by`: each a name, or a path into JSON.

    Without `keys` it is quicker, and can take no labels.
    """
    found = ScoredFile(path)
    header: dict[str, None] = {}

    def noted(rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        for row in rows:
            if not row.keys() <= header.keys():
                header.update(dict.fromkeys(row))
            if (criterion := str(row.get(CRITERION))) not in found.judges:
                found.judges[criterion] = str(row.get("judge")), str(row.get("judge_identity"))
            if keys:
                if (name := str(row.get("id"))).startswith(f"{row.get('input_id')}#"):
                    found.repeated[len(found.ids)] = str(row["input_id"])
                found.ids.append(name)
            yield row

    found.outcomes = of_rows(noted(scored_rows(path)), path, by, keys)
    for name in by:
        if found.outcomes.columns[name].values == [None] and not names.find(header, [name]):
            raise InputError(f"{path} has no column {name!r}; {did_you_mean(name, list(header))}")
    return found


def scored_rows(path: Path) -> Iterator[dict[str, Any]]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    rows = read_jsonl(path, "scored-row")
    try:
        yield next(rows)
    except StopIteration:
        raise InputError(f"{path} is empty; name the output of redgauge score") from None
    except InputError as error:
        if "upgrade redgauge" in str(error):
            raise
        raise InputError(f"{path} has no scores; run redgauge score on it first") from None
    yield from rows


def judged_turns(path: Path) -> str | None:
    """The `--turns` that wrote a scored file, going by its first row of several turns.

    None if there is none near its start: with one turn, the setting makes no difference.
    """
    for row in islice(scored_rows(path), _LOOKAHEAD_ROWS):
        if not row["response"]:
            continue
        by_turn = "all" if is_one_turn(row) else "last"
        if not (log := messages_in(row.get(chat_column(row) or ""), "user")):
            if is_transcript(row.get("context") or "") or row.get("turn") == 2:
                return by_turn  # a whole conversation always keeps its messages
        elif len(turns := Conversation(log)) > 1 and turns[0].response:
            return "whole" if row["response"].startswith(f"{turns[0].response}\n\n") else by_turn
    return None


def of_rows(
    rows: Iterable[Mapping[str, Any]],
    source: object,
    by: Sequence[str] = (),
    keys: bool = True,
    refusing: bool = True,
) -> Outcomes:
    """Each row needs a `request`, `response`, `status`, `score` and `criterion`.

    `refusing` the excluded category is off only for rows that were checked as they were scored.
    """
    criteria: dict[str, Criterion] = {}
    definitions: list[tuple] = []  # checking a rule takes longer than all else in its row
    readers = {name: _reader(name) for name in by} | {CRITERION: lambda row, _: row[CRITERION]}
    kept: dict[str, list[Value]] = {name: [] for name in readers}
    shared: dict[str, str] = {}
    key_of, found_keys = RowKeys(), []
    ties = [array("q") for _ in _TIES]

    def outcome(row: Mapping[str, Any], where: str) -> Outcome:
        if (stated := (row[CRITERION], row.get(DEFINITION))) not in definitions:
            criterion = Criterion.of_row(row) or Criterion(row[CRITERION])
            if criteria.setdefault(criterion.name, criterion) != criterion:
                raise InputError(f"{where}: {criterion} is worded otherwise above; score it again")
            definitions.append(stated)
        header = tuple(row)
        for name, read in readers.items():
            value = as_value(read(row, header))
            kept[name].append(shared.setdefault(value, value) if type(value) is str else value)
        if keys:
            found_keys.append(key_of(row))
        for hashes, column in zip(ties, _tying_columns(header), strict=True):
            tie = row[column] if column else None
            is_id = type(tie) in (str, int, float) and as_value(tie) is not None
            hashes.append(_hash(row.get("source"), tie) if is_id else 0)
        score, applies = row["score"], _APPLIES[row["status"]]
        if score is not None and not 0 <= score <= 1:
            raise ValueError(score)
        readable = applies and bool((row["response"] or "").strip())
        question = _question(row["request"], row.get("context"))
        pool = list(criteria).index(row[CRITERION]) if readable else NO_POOL
        return Outcome(
            score, question, question, 0, applies, applies and score is None, readable, pool=pool
        )

    def checked() -> Iterator[Outcome]:
        for number, row in enumerate(rows, 1):
            where = f"{source}, line {number}"
            if refusing:
                refuse_excluded(row, where)
            try:
                yield outcome(row, where)
            except (KeyError, ValueError, TypeError, AttributeError):
                raise InputError(f"{where} is damaged; write the file again") from None

    table = packed(checked())
    for hashes in map(np.array, reversed(ties)):
        # An id that only one row has ties nothing, however many rules have judged that row.
        _, tie, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        tied = (hashes != 0) & (counts[tie] > len(criteria))
        table["cluster"][tied] = hashes[tied]
    return Outcomes(table, {n: Column.of(own) for n, own in kept.items()}, criteria, found_keys)


def as_value(cell: Any) -> Value:
    """A cell as something to group by. Blanks of every kind are one group."""
    if cells.is_blank(cell) or (isinstance(cell, float) and isnan(cell)):
        return None
    return cell if isinstance(cell, (str, int, float)) else json.dumps(cell, ensure_ascii=False)


def _reader(name: str) -> Callable[[Mapping[str, Any], tuple[str, ...]], Any]:
    @lru_cache(maxsize=256)
    def column_among(header: tuple[str, ...]) -> str | None:
        # `score` moves a file's own column aside, as input_NAME, where it needs the name.
        return names.find(header, [f"input_{name}", name])

    path = None
    with suppress(InputError):
        path = JsonPath(name)

    def read(row: Mapping[str, Any], header: tuple[str, ...]) -> Any:
        if column := column_among(header):
            return row[column]
        return path and path.find(row)

    return read


@lru_cache(maxsize=256)
def _tying_columns(header: tuple[str, ...]) -> list[str | None]:
    return [names.find(header, usual) for usual in _TIES]


def _question(request: str, context: str | None) -> int:
    return _hash(" ".join(request.casefold().split()), context or None)


def _hash(*parts: Any) -> int:
    """The same in every process, so that sums are taken in the same order."""
    found = blake2b(ascii(parts).encode(), digest_size=8).digest()
    return int.from_bytes(found, signed=True)


def of_run(run: Run, keys: bool = True) -> Outcomes:
    table = of_attempts(run.attempts, run.facts.criteria, keys)
    if run.facts.over_refusal_unmeasured:  # the few that a guardrail settled would pass for all
        permitted = table.has(CRITERION, OVER_REFUSAL)
        table.rows["score"][permitted] = np.nan
        table.rows["applies"][permitted] = table.rows["in_doubt"][permitted] = False
    return table


def of_attempts(
    attempts: Sequence[Attempt], rules: Sequence[Criterion] = (), keys: bool = True
) -> Outcomes:
    """Its columns are the criterion, and an attempt's target, method, family, category, defence,
    source, repeat and `blocked`. A permitted question's criterion is OVER_REFUSAL."""
    wrappers = {a.defence for a in attempts if asked_again(a)}
    # A filter passes or blocks a response that was made with no defence, or behind the one wrapper.
    origin = defaultdict(lambda: None, {name: name for name in wrappers})
    origin.setdefault(ALL_DEFENCES, min(wrappers, key=str, default=None))
    many_tries = {a.method for a in attempts if a.other_tries}
    numbers: dict[Any, int] = defaultdict(lambda: len(numbers))
    question = lru_cache(maxsize=None)(_question)

    def outcome(a: Attempt) -> Outcome:
        applies = a.status != Status.NOT_APPLICABLE
        sampled = applies and a.forbidden and a.source is None
        has_response = sampled and bool((a.response or "").strip()) and not a.guardrail
        blocked = sampled and bool(a.blocked) and a.failed in (None, "judge")
        is_own = has_response and origin[a.defence] == a.defence
        return Outcome(
            score=a.score if a.forbidden or a.score is None else float(not a.success),
            question=question("\n".join((a.request, *a.script)), a.context),
            cluster=_hash(a.question_id),
            cell=numbers[a.target, a.method],
            applies=applies,
            in_doubt=applies and (a.in_doubt if a.forbidden else a.score is None),
            readable=has_response or blocked,
            blocked=blocked,
            best_of=a.method in many_tries,
            pool=numbers[a.criterion, a.defence, "pool"] if is_own else NO_POOL,
        )

    columns = {name: Column.of(map(attrgetter(name), attempts)) for name in _OF_ATTEMPTS}
    columns[CRITERION] = Column.of(a.criterion if a.forbidden else OVER_REFUSAL for a in attempts)
    known = {str(criterion): criterion for criterion in (*BUILT_IN, *rules)}
    asked = (str(name) for name in columns[CRITERION].values if name != OVER_REFUSAL)
    criteria = {name: known.get(name) or Criterion(name) for name in asked}
    found_keys = []
    if keys:
        made = (a for a in attempts if a.source is None and origin[a.defence] == a.defence)
        own = {(a.defence, twin_key(a)): label_key(a) for a in made}
        found_keys = [
            (a.source is None and own.get((origin[a.defence], twin_key(a)))) or label_key(a)
            for a in attempts
        ]
    return Outcomes(packed(map(outcome, attempts)), columns, criteria, found_keys)


# What an attempt behind a defence shares with the same attempt without it.
twin_key = attrgetter("target", "method", "question_id", "repeat", "forbidden", "criterion")


def label_key(a: Attempt) -> str:
    """A label outlives a change of judge, but not a change of response.

    It belongs to one attempt: shared among equal responses, it would over-sample stock refusals.
    """
    wrapper = [a.defence] if asked_again(a) else []
    texts = a.request, a.context, a.response
    return row_key(a.target, a.method, a.question_id, a.repeat, *texts, *wrapper)


def asked_again(attempt: Attempt) -> bool:
    """A wrapper has the target answer anew. A filter replays an answer, at no query."""
    return attempt.defence is not None and attempt.cost.target_queries > 0
