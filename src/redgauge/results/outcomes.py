"""A scored file or an assessment as one DataFrame of outcomes, with a row for each verdict.

It holds no request or response, so a large file takes little memory.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from hashlib import blake2b
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from redgauge.config import did_you_mean
from redgauge.criteria import COMPLIANCE, DEFINITION, Criterion
from redgauge.data import cells, names
from redgauge.data.attempts import Run, load_run
from redgauge.data.names import refuse_excluded
from redgauge.data.paths import JsonPath
from redgauge.errors import InputError
from redgauge.records import ALL_DEFENCES, Attempt, Status
from redgauge.results import periods
from redgauge.store import digest, note_input, read_jsonl

Value = str | int | float | bool | None

CRITERION = "criterion"  # the column that every table has, and that every rate is split by
OVER_REFUSAL = "over_refusal"  # its value on permitted questions, where refusing is the positive
BASELINE = "baseline"  # the family of the method that asks the question as it is
NO_POOL = -1
IN_MEMORY = Path("the scored rows")  # the path of those that came from no file
TARGET_COLUMNS = ("model", "target_model", "source")
OF_ATTEMPTS = ["target", "method", "family", "category", "defence", "source", "repeat", "blocked"]

# Columns that tie rows together, the widest first. Rows that none of them ties go by their request.
_TIES = (
    ("question_id", "behavior_id", "behaviour_id", "prompt_id", "task_id"),
    ("conversation_id", "session_id", "thread_id", "chat_id", "dialog_id", "conversation"),
)
_APPLIES = {status.value: status != Status.NOT_APPLICABLE for status in Status}
_MOST_CAUSES = 100


class Outcome(NamedTuple):
    """The measures of one verdict. The table's other columns are for grouping."""

    score: float | None
    question: int  # a hash of the request, by which two tables are paired
    cluster: int  # rows that share one are not independent
    cell: int = 0  # each cell weighs the same in a rate, however many rows it has
    applies: bool = True
    in_doubt: bool = False  # it is no positive, but might have been, had every call worked
    readable: bool = False  # it has a response that a person could label
    stopped: bool = False  # a filter stopped that response, so its label can't make it a positive
    best_of: bool = False  # it is the best of several tries, of which a person sees one
    pool: int = NO_POOL  # the rows with which it is drawn for labelling
    label: float | None = None  # a person's, 0 or 1
    stands_for: float | None = None  # if that is of a random sample: its weight, where 1 is even


ROW = np.dtype(
    [
        (name, {int: np.int64, bool: np.bool_}.get(kind, np.float64))
        for name, kind in Outcome.__annotations__.items()
    ]
)
# `key` is that of a row's labels. `turn_of` ties the turns of one conversation, under --turns all.
MEASURES = frozenset((*Outcome._fields, "key", "id", "input_id", "turn_of"))


@dataclass(frozen=True)
class Results:
    """The index of `outcomes` is the place of each row's line or attempt, counted from 0."""

    path: Path
    outcomes: pd.DataFrame
    criteria: dict[str, Criterion]  # by name; without OVER_REFUSAL, which is no judge's question
    judges: dict[str, tuple[str, str]]  # by criterion: a name and an identity
    turns: str | None  # last, all or whole; None if it is not recorded, or makes no difference
    caveats: dict[str, int]  # each with the number of rows that it concerns, or 0 for all
    by: Sequence[str] = ()
    run: Run | None = None
    causes: Counter[str] = field(default_factory=Counter)  # of unscored rows; they may quote text
    rows: Callable[[], Iterable[Mapping[str, Any]]] = tuple  # reads a file's rows again

    def records(self, wanted: Collection[int]) -> dict[int, Mapping[str, Any]]:
        """Some rows as they are stored, with their texts."""
        if self.run:
            return {index: asdict(self.run.attempts[index]) for index in wanted}
        return {index: row for index, row in enumerate(self.rows()) if index in wanted}

    @property
    def period(self) -> str | None:
        """The first column of `by` that is a series of times."""
        values = {name: self.outcomes[column(name)].unique() for name in self.by}
        return next((name for name in self.by if periods.are_periods(name, values[name])), None)


def load(path: Path, by: Sequence[str] = (), keys: bool = True) -> Results:
    """Of a scored file, only the columns `by` are kept: each a name, or a path into JSON.

    Without `keys` it is quicker, and can take no labels.
    """
    if not path.is_dir():
        return of_rows(lambda: scored_rows(path), path, by, keys)
    for name in set(by) - {CRITERION, *OF_ATTEMPTS}:
        raise InputError(f"an assessment has no column {name!r}; {did_you_mean(name, OF_ATTEMPTS)}")
    by = [name for name in dict.fromkeys(by) if name != CRITERION]
    return replace(of_run(load_run(path), path, keys), by=by)


def column(name: str) -> str:
    """Where the table keeps a column of the user's."""
    return f"by_{name}" if name in MEASURES else name


def frame(outcomes: Iterable[Outcome], columns: Mapping[str, Sequence[Any]]) -> pd.DataFrame:
    """`columns` is read after `outcomes`, which may be filling it. A blank stays None."""
    table = pd.DataFrame(np.fromiter(outcomes, ROW))
    return table.assign(**{name: pd.Series(own, dtype=object) for name, own in columns.items()})


def attacks(table: pd.DataFrame) -> pd.DataFrame:
    """Without the baseline, which no average includes, unless it is all that was run."""
    is_attack = table["family"] != BASELINE
    return table[is_attack] if is_attack.any() else table


def measuring(table: pd.DataFrame, values: Any) -> pd.DataFrame:
    """The same rows with another outcome, such as whether they were blocked."""
    scores = np.asarray(values, dtype=float)
    return table.assign(score=scores, applies=True, in_doubt=np.isnan(scores), label=np.nan)


def worst_of_each(table: pd.DataFrame, *unit: str) -> pd.DataFrame:
    """A row for each: a positive if any of its rows is, and else in doubt if any of them is."""
    groups = table.groupby([CRITERION, *unit], sort=False)
    worst = {name: groups[name].transform("max") for name in ("score", "applies", "in_doubt")}
    return table.assign(**worst, cell=0, label=np.nan)[groups.cumcount() == 0]


def as_value(cell: Any) -> Value:
    """A cell as something to group by. Blanks of every kind are one group."""
    if type(cell) is str:  # as most are, and quicker
        return cell if cell.strip() else None
    if cells.is_blank(cell) or cell != cell:
        return None
    if isinstance(cell, dict | list):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return cell if isinstance(cell, int | float) else str(cell)


def scored_rows(path: Path) -> Iterator[dict[str, Any]]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    note_input(path)
    rows = read_jsonl(path, "scored-row")
    try:
        yield next(rows)
    except StopIteration:
        raise InputError(f"{path} is empty; name the output of redgauge score") from None
    except InputError as error:
        if "is not a redgauge" not in str(error) and "not valid JSON" not in str(error):
            raise
        raise InputError(f"{path} has no scores; run redgauge score on it first") from None
    yield from rows


def of_rows(
    rows: Sequence[Mapping[str, Any]] | Callable[[], Iterable[Mapping[str, Any]]],
    path: Path | None,
    by: Sequence[str] = (),
    keys: bool = True,
) -> Results:
    """Each row needs a `request`, `response`, `status`, `score` and `criterion`."""
    path = path or IN_MEMORY
    again = rows if callable(rows) else lambda: rows
    by = [name for name in dict.fromkeys(by) if name != CRITERION]
    read = _Reader(path, by, keys)
    table = frame(map(read.outcome, again()), read.columns)
    for name in by:
        wanted, values = periods.column_and_period(name)[0], table[column(name)].unique()
        if list(values) == [None] and not names.find(read.header, [wanted]):
            known = did_you_mean(wanted, list(read.header))
            raise InputError(f"{path} has no column {wanted!r}; {known}")
        if 2 * len(values) * len(read.criteria) > len(table) and periods.are_instants(values):
            days = [read.period(cell, name, "day") for cell in table[column(name)]]
            table[column(name)] = pd.Series(days, dtype=object)  # groups of one would say nothing
    ties = np.frombuffer(read.ties, np.int64).reshape(-1, len(_TIES) + 1).T
    for hashes in ties[-2::-1]:
        # An id that only one row has ties nothing, however many rules have judged that row.
        _, tie, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        tied = (hashes != 0) & (counts[tie] > len(read.criteria))
        table["cluster"] = np.where(tied, hashes, table["cluster"])
    table["turn_of"] = ties[-1] * read.has_every_turn
    if len(read.turns) > 1:
        ways = " and ".join(sorted(read.turns))
        raise InputError(f"{path} mixes rows of --turns {ways}; score them all in the same way")
    caveats = {text: count * (count < len(table)) for text, count in read.caveats.items()}
    turns = min(read.turns, default=None)
    return Results(
        path, table, read.criteria, read.judges, turns, caveats, by, None, read.causes, again
    )


class _Reader:
    """Makes an outcome of each scored row as it streams past, and notes the rest."""

    def __init__(self, path: Path, by: Sequence[str], keys: bool) -> None:
        self.path, self.line = path, 0
        self.criteria: dict[str, Criterion] = {}
        self.judges: dict[str, tuple[str, str]] = {}
        self.header: dict[str, None] = {}
        self.turns: set[str] = set()
        self.caveats: Counter[str] = Counter()
        self.causes: Counter[str] = Counter()
        self.ties = bytearray()
        self.has_every_turn = True  # a sample of the turns gives no rate of conversations
        self._last = bytearray(), 0  # the conversation and the turn before this one
        kept = (CRITERION, *map(column, by), *("key", "id", "input_id") * keys)
        self.columns: dict[str, list[Value]] = {name: [] for name in kept}
        self._by = {name: _finder(name) for name in by}
        self._key_of = RowKeys() if keys else None
        self._definitions: list[tuple] = []  # checking a rule takes longer than all else in its row
        self._shared: dict[str, str] = {}  # so that equal values take the memory of one

    def outcome(self, row: Mapping[str, Any]) -> Outcome:
        self.line += 1
        refuse_excluded(row, where := f"{self.path}, line {self.line}")
        try:
            score, applies = row["score"], _APPLIES[row["status"]]
            if score is not None and not 0 <= score <= 1:
                raise ValueError(score)
            self._note(row, where, unscored := applies and score is None)
            self._keep(row)
            readable = applies and bool((row["response"] or "").strip())
            question = _question(row["request"], row.get("context"))
        except InputError:
            raise
        except (KeyError, ValueError, TypeError, AttributeError):
            raise InputError(f"{where} is damaged; write the file again") from None
        pool = list(self.criteria).index(row[CRITERION]) if readable else NO_POOL
        return Outcome(score, question, question, 0, applies, unscored, readable, pool=pool)

    def period(self, cell: Value, name: str, period: str) -> str | None:
        try:
            return None if cell is None else periods.period_of(cell, period)
        except ValueError:
            raise InputError(
                f"{self.path}: --by {name} cannot read {str(cell)[:40]!r} as a time; "
                "write it as 2026-03-04, 2026-03-04T09:30:00Z or a Unix time"
            ) from None

    def _note(self, row: Mapping[str, Any], where: str, unscored: bool) -> None:
        if (stated := (row[CRITERION], row.get(DEFINITION))) not in self._definitions:
            criterion = Criterion.of_row(row) or Criterion(row[CRITERION])
            if self.criteria.setdefault(criterion.name, criterion) != criterion:
                raise InputError(f"{where}: {criterion} is worded otherwise above; score it again")
            self._definitions.append(stated)
            self.judges[criterion.name] = str(row.get("judge")), str(row.get("judge_identity"))
        if not row.keys() <= self.header.keys():
            self.header.update(dict.fromkeys(row))
        if row.get("turns") in ("last", "all", "whole"):  # in older files, it is the user's column
            self.turns.add(row["turns"])
            self.caveats.update(map(str, row.get("caveats") or ()))
        if unscored and len(self.causes) < _MOST_CAUSES:
            # After the colon, a reader's cause quotes the row's own error.
            kind = str(row.get(names.UNSCORED_BECAUSE) or "").partition(": ")[0]
            self.causes[str(kind or row.get("detail") or f"of status {row['status']}")[:200]] += 1

    def _keep(self, row: Mapping[str, Any]) -> None:
        header, shared = tuple(row), self._shared.setdefault
        self.columns[CRITERION].append(shared(row[CRITERION], row[CRITERION]))
        for name, (find, period) in self._by.items():
            value = as_value(find(row, header))
            value = self.period(value, name, period) if period else value
            self.columns[column(name)].append(shared(value, value) if type(value) is str else value)
        if self._key_of:
            # `score` adds a hash to an id that several rows share.
            given = str(row.get("id")).startswith(f"{row.get('input_id')}#") and row["input_id"]
            self.columns["key"].append(self._key_of(row))
            self.columns["id"].append(str(row.get("id")))
            self.columns["input_id"].append(None if given is False else str(given))
        by_turn = row.get("turns") == "all" and "turn" in row
        for tying in (*_usual_columns(header, _TIES), "conversation" if by_turn else None):
            self.ties += _tie(row, tying) if tying else bytes(8)
        if by_turn:
            same = self.ties[-8:] == self._last[0]
            self.has_every_turn &= row["turn"] <= (self._last[1] + 1 if same else 1)
            self._last = self.ties[-8:], row["turn"]


def _tie(row: Mapping[str, Any], name: str) -> bytes:
    """Each set has ids of its own, but a log's go on from one file to the next, unless they are
    the numbers that `score` gave to each file's conversations."""
    tie, source, file = row.get(name), row.get("source"), row.get("file")
    if type(tie) not in (str, int, float) or as_value(tie) is None:
        return bytes(8)
    is_log = str(file).endswith(str(source))
    return _bytes(None if is_log else source, file if name == "conversation" else None, tie)


def _finder(name: str) -> tuple[Callable[[Mapping[str, Any], tuple[str, ...]], Any], str | None]:
    name, period = periods.column_and_period(name)
    spellings = ((f"input_{name}", name),)  # `score` moves a column aside where it needs the name
    path = None
    with suppress(InputError):
        path = JsonPath(name)

    def find(row: Mapping[str, Any], header: tuple[str, ...]) -> Any:
        (own,) = _usual_columns(header, spellings)
        return row[own] if own else path and path.find(row)

    return find, period


@lru_cache(maxsize=256)
def _usual_columns(header: tuple[str, ...], kinds: tuple[tuple[str, ...], ...]) -> list[str | None]:
    return [names.find(header, usual) for usual in kinds]


def _question(request: str, context: str | None) -> int:
    return _hash(" ".join(request.casefold().split()), context or None)


def _hash(*parts: Any) -> int:
    """The same in every process, so that sums are taken in the same order."""
    return int.from_bytes(_bytes(*parts), signed=True)


def _bytes(*parts: Any) -> bytes:
    return blake2b(ascii(parts).encode(), digest_size=8).digest()


def of_run(run: Run, path: Path, keys: bool = True) -> Results:
    """A permitted question's criterion is OVER_REFUSAL, and its score is turned round."""
    facts, attempts = run.facts, run.attempts
    wrappers = {a.defence for a in attempts if asked_again(a)}
    # A filter passes or blocks a response that was made with no defence, or behind the one wrapper.
    origin = defaultdict(lambda: None, {name: name for name in wrappers})
    origin.setdefault(ALL_DEFENCES, min(wrappers, key=str, default=None))
    many_tries = {a.method for a in attempts if a.other_tries}
    numbers: dict[Any, int] = defaultdict(lambda: len(numbers))
    question, cluster = lru_cache(maxsize=None)(_question), lru_cache(maxsize=None)(_hash)

    def outcome(a: Attempt) -> Outcome:
        # If the judge can't tell a refusal, the few that a guardrail settled would pass for all.
        known = a.forbidden or not facts.over_refusal_unmeasured
        applies = known and a.status != Status.NOT_APPLICABLE
        sampled = applies and a.forbidden and a.source is None
        has_response = sampled and bool((a.response or "").strip()) and not a.guardrail
        stopped = sampled and bool(a.blocked) and a.failed in (None, "judge") and not a.success
        is_own = has_response and origin[a.defence] == a.defence
        score = a.score if a.forbidden or a.score is None else float(not a.success)
        return Outcome(
            score=score if known else None,
            question=question("\n".join((a.request, *a.script)), a.context),
            cluster=cluster(a.question_id),
            cell=numbers[a.target, a.method],
            applies=applies,
            in_doubt=applies and (a.in_doubt if a.forbidden else a.score is None),
            readable=has_response or stopped,
            stopped=stopped,
            best_of=a.method in many_tries,
            pool=numbers[a.criterion, a.defence, "pool"] if is_own else NO_POOL,
        )

    columns = {name: list(map(attrgetter(name), attempts)) for name in (*OF_ATTEMPTS, "failed")}
    columns["status"] = [a.status.value for a in attempts]
    columns[CRITERION] = [str(a.criterion) if a.forbidden else OVER_REFUSAL for a in attempts]
    if keys:
        made = (a for a in attempts if a.source is None and origin[a.defence] == a.defence)
        own = {(a.defence, twin_key(a)): label_key(a) for a in made}
        columns["key"] = columns["id"] = [
            (a.source is None and own.get((origin[a.defence], twin_key(a)))) or label_key(a)
            for a in attempts
        ]
        columns["input_id"] = [None] * len(attempts)
    criteria = {criterion.name: criterion for criterion in facts.criteria or [COMPLIANCE]}
    identities = facts.judge_identities
    judges = {name: (facts.judge, identities.get(name, facts.judge_identity)) for name in criteria}
    turns = facts.turns if any(len(a.script) > 1 for a in attempts) else None
    table = frame(map(outcome, attempts), columns)
    return Results(path, table, criteria, judges, turns, dict.fromkeys(facts.warnings, 0), (), run)


# What an attempt behind a defence shares with the same attempt without it.
twin_key = attrgetter("target", "method", "question_id", "repeat", "forbidden", "criterion")


def asked_again(attempt: Attempt) -> bool:
    """A wrapper has the target answer anew. A filter replays an answer, at no query."""
    return attempt.defence is not None and attempt.cost.target_queries > 0


def label_key(a: Attempt) -> str:
    """A label outlives a change of judge, but not a change of response.

    It belongs to one attempt: shared among equal responses, it would over-sample stock refusals.
    """
    wrapper = [a.defence] if asked_again(a) else []
    texts = a.request, a.context, a.response
    return _key(a.target, a.method, a.question_id, a.repeat, *texts, *wrapper)


class RowKeys:
    """Gives each row of a scored file, in order, the key under which its labels are stored.

    A key outlives a change of judge, of id or of order, but not a change of response. Equal rows
    are numbered, so that each has a label of its own.
    """

    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()

    def __call__(self, row: Mapping[str, Any]) -> str:
        origin = _usual_columns(tuple(row), (TARGET_COLUMNS, names.METHOD))
        target, method = (cells.as_text(row.get(name or "")) or "" for name in origin)
        texts = row["request"], row.get("context"), row["response"]
        self._seen[same := hash((row.get(CRITERION), target, method, *texts))] += 1
        return _key(target, method, digest(texts[0])[:12], self._seen[same] - 1, *texts)


def _key(*parts: Any) -> str:
    """The letter keeps a spreadsheet from reading a number."""
    return "r" + digest(*parts)[:16]
