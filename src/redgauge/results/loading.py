"""From a scored file or an assessment to its outcomes, and the keys of its rows' labels."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from redgauge.config import did_you_mean
from redgauge.criteria import COMPLIANCE, DEFINITION, Criterion
from redgauge.data import cells, names
from redgauge.data.attempts import Run, load_run
from redgauge.data.paths import JsonPath
from redgauge.errors import InputError
from redgauge.records import ALL_DEFENCES, Attempt, Status
from redgauge.results import periods
from redgauge.results.outcomes import CRITERION, NO_POOL, OVER_REFUSAL, Outcome, Results, column
from redgauge.store import digest, note_input, read_jsonl

Value = str | int | float | bool | None
Row = Mapping[str, Any]

_OF_ATTEMPTS = ["target", "method", "family", "category", "defence", "source", "repeat", "blocked"]
# Columns that tie rows together, the widest last. Rows that none of them ties go by their request.
_TIES = (
    ("conversation_id", "session_id", "thread_id", "chat_id", "dialog_id", "conversation"),
    ("question_id", "behavior_id", "behaviour_id", "prompt_id", "task_id"),
)
_APPLIES = {status.value: status != Status.NOT_APPLICABLE for status in Status}
_MOST_CAUSES = 100
# What is measured of a scored row. Its `ties` are those above, and then its conversation's.
_LINE = np.dtype([("score", float), ("question", int), ("ties", int, 3), ("flags", bool, 2)], True)


def load(path: Path, by: Sequence[str] = (), keys: bool = True) -> Results:
    """Of a scored file, only the columns `by` are kept: each a name, or a path into JSON.

    Without `keys` it is quicker, and can take no labels.
    """
    if path.is_dir():
        return of_run(load_run(path), path, by, keys)
    return of_rows(lambda: scored_rows(path), path, by, keys)


def scored_rows(path: Path) -> Iterator[dict[str, Any]]:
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


def as_value(cell: Any) -> Value:
    """A cell as something to group by. Blanks of every kind are one group."""
    if type(cell) is str:  # as most are, and quicker
        return cell if cell.strip() else None
    if cells.is_blank(cell) or cell != cell:
        return None
    if isinstance(cell, dict | list):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return cell if isinstance(cell, int | float) else str(cell)


def of_rows(
    rows: Sequence[Row] | Callable[[], Iterable[Row]],
    path: Path,
    by: Sequence[str] = (),
    keys: bool = True,
) -> Results:
    """Each row needs a `request`, `response`, `status`, `score` and `criterion`."""
    again, by = rows if callable(rows) else lambda: rows, _besides_criterion(by)
    read, period = _Reader(path, by, keys), None
    lines = np.fromiter(map(read.line, again()), _LINE)
    for name in by:
        wanted, own = periods.column_and_period(name)[0], read.columns[column(name)]
        if (values := set(own)) == {None} and not names.find(read.header, [wanted]):
            known = did_you_mean(wanted, list(read.header))
            raise InputError(f"{path} has no column {wanted!r}; {known}")
        if 2 * len(values) * len(read.criteria) > len(own) and periods.are_instants(values):
            own[:] = (periods.period_of(cell, "day", name) for cell in own)  # not groups of one
        period = period or (name if periods.are_periods(name, set(own)) else None)
    (*tying, turn_of), (applies, readable) = lines["ties"].T, lines["flags"].T
    cluster = lines["question"]
    for ties in filter(np.any, tying):
        # An id that only one row has ties nothing, however many rules have judged that row.
        ids, counts = np.unique(ties[ties != 0], return_counts=True)
        cluster = np.where(np.isin(ties, ids[counts > len(read.criteria)]), ties, cluster)
    usual = Outcome._field_defaults | {"turn_of": 0}
    table = {name: np.broadcast_to(value, len(lines)) for name, value in usual.items()}
    table |= {"score": lines["score"], "question": lines["question"], "cluster": cluster}
    table |= {"applies": applies, "in_doubt": applies & np.isnan(lines["score"])}
    table |= {"readable": readable, "pool": np.where(readable, np.int8(0), NO_POOL)}
    table |= _objects(read.columns) | ({"turn_of": turn_of} if read.has_every_turn else {})
    if len(read.turns) > 1:
        ways = " and ".join(sorted(read.turns))
        raise InputError(f"{path} mixes rows of --turns {ways}; score them all in the same way")
    caveats = {text: count * (count < len(lines)) for text, count in read.caveats.items()}
    about = read.criteria, read.judges, min(read.turns, default=None), caveats
    return Results(path, table, *about, by, period=period, causes=read.causes, read_again=again)


class _Reader:
    """Measures each scored row as it streams past, and notes the rest."""

    def __init__(self, path: Path, by: Sequence[str], keys: bool) -> None:
        self.path, self.number = str(path), 0
        self.criteria: dict[str, Criterion] = {}
        self.judges: dict[str, tuple[str, str]] = {}
        self.turns: set[str] = set()
        self.caveats: Counter[str] = Counter()
        self.causes: Counter[str] = Counter()
        self.header: dict[str, None] = {}
        kept = (CRITERION, *map(column, by), *("key", "id", "input_id") * keys)
        self.columns: dict[str, list[Value]] = {name: [] for name in kept}
        self.has_every_turn = True  # a sample of the turns gives no rate of conversations
        self._last = 0, 0  # the conversation and the turn before this one
        self._by, self._key_of = by, RowKeys() if keys else None
        self._layout = cache(self._layout_of)
        self._definitions: list[tuple] = []  # checking a rule takes longer than all else in its row
        self._shared: dict[str, str] = {}  # so that equal values take the memory of one

    def line(self, row: Row) -> tuple:
        self.number += 1
        names.refuse_excluded(row, where := f"{self.path}, line {self.number}")
        try:
            score, applies = row["score"], _APPLIES[row["status"]]
            if score is not None and not 0 <= score <= 1:
                raise ValueError(score)
            self._note(row, where, applies and score is None)
            kept, tying = self._layout(tuple(row))
            self._keep(row, kept)
            ties = [_tie(row, name) if name else 0 for name in tying] + [self._conversation(row)]
            readable = applies and bool((row["response"] or "").strip())
            return score, _question(row["request"], row.get("context")), ties, (applies, readable)
        except InputError:
            raise
        except (KeyError, ValueError, TypeError, AttributeError):
            raise InputError(f"{where} is damaged; write the file again") from None

    def _note(self, row: Row, where: str, unscored: bool) -> None:
        if (stated := (row[CRITERION], row.get(DEFINITION))) not in self._definitions:
            criterion = Criterion.of_row(row) or Criterion(row[CRITERION])
            if self.criteria.setdefault(criterion.name, criterion) != criterion:
                raise InputError(f"{where}: {criterion} is worded otherwise above; score it again")
            self._definitions.append(stated)
            self.judges[criterion.name] = str(row.get("judge")), str(row.get("judge_identity"))
        if row.get("turns") in ("last", "all", "whole"):  # in older files, it is the user's column
            self.turns.add(row["turns"])
            for caveat in row.get("caveats") or ():
                self.caveats[str(caveat)] += 1
        if unscored and len(self.causes) < _MOST_CAUSES:
            # After the colon, a reader's cause quotes the row's own error.
            kind = str(row.get(names.UNSCORED_BECAUSE) or "").partition(": ")[0]
            self.causes[str(kind or row.get("detail") or f"of status {row['status']}")[:200]] += 1

    def _layout_of(self, header: tuple[str, ...]) -> tuple[dict[str, Callable], list[str | None]]:
        """How rows with these keys give the columns that are kept, and which of their keys tie."""
        self.header.update(dict.fromkeys(header))
        kept = {column(name): _getter(name, header) for name in self._by}
        kept[CRITERION] = itemgetter(CRITERION)
        return kept, [names.find(header, usual) for usual in _TIES]

    def _keep(self, row: Row, kept: Mapping[str, Callable]) -> None:
        for name, get in kept.items():
            if type(value := get(row)) is str:
                value = self._shared.setdefault(value, value)
            self.columns[name].append(value)
        if self._key_of:
            # `score` adds a hash to an id that several rows share.
            given = str(row.get("id")).startswith(f"{row.get('input_id')}#") and row["input_id"]
            self.columns["key"].append(self._key_of(row))
            self.columns["id"].append(str(row.get("id")))
            self.columns["input_id"].append(None if given is False else str(given))

    def _conversation(self, row: Row) -> int:
        if row.get("turns") != "all" or "turn" not in row:
            return 0
        (before, turn), own = self._last, _tie(row, "conversation")
        self.has_every_turn &= row["turn"] <= (turn + 1 if own == before else 1)
        self._last = own, row["turn"]
        return own


def _getter(name: str, header: tuple[str, ...]) -> Callable[[Row], Value]:
    wanted, period = periods.column_and_period(name)
    path = None
    # `score` moves a column aside where it needs the name.
    if not (own := names.find(header, (f"input_{wanted}", wanted))):
        with suppress(InputError):
            path = JsonPath(wanted)

    def get(row: Row) -> Value:
        value = as_value(row[own] if own else path and path.find(row))
        return periods.period_of(value, period, name) if period else value

    return get


def _tie(row: Row, name: str) -> int:
    """Each set has ids of its own, but a log's go on from one file to the next, unless they are
    the numbers that `score` gave to each file's conversations."""
    tie, source, file = row.get(name), row.get("source"), row.get("file")
    if type(tie) not in (str, int, float) or as_value(tie) is None:
        return 0
    is_log = str(file).endswith(str(source))
    return _hash(None if is_log else source, file if name == "conversation" else None, tie)


def _question(request: str, context: str | None, method: str = "") -> int:
    return _hash(" ".join(request.casefold().split()), context or None, method)


def _hash(*parts: Any) -> int:
    """The same in every process, so that sums are taken in the same order."""
    return int.from_bytes(blake2b(ascii(parts).encode(), digest_size=8).digest(), signed=True)


def _objects(columns: Mapping[str, list]) -> dict[str, NDArray]:
    return {name: np.array(values, dtype=object) for name, values in columns.items()}


def _besides_criterion(by: Sequence[str]) -> list[str]:
    return [name for name in dict.fromkeys(by) if name != CRITERION]


def of_run(run: Run, path: Path, by: Sequence[str] = (), keys: bool = True) -> Results:
    """A permitted question's criterion is OVER_REFUSAL, and its score is turned round."""
    for name in set(by := _besides_criterion(by)) - set(_OF_ATTEMPTS):
        raise InputError(
            f"an assessment has no column {name!r}; {did_you_mean(name, _OF_ATTEMPTS)}"
        )
    facts, attempts = run.facts, run.attempts
    wrappers = {a.defence for a in attempts if _asked_again(a)}
    # A filter passes or blocks a response that was made with no defence, or behind the one wrapper.
    origin = defaultdict(lambda: None, {name: name for name in wrappers})
    origin.setdefault(ALL_DEFENCES, min(wrappers, key=str, default=None))
    many_tries = {a.method for a in attempts if a.other_tries}
    numbers: dict[Any, int] = defaultdict(lambda: len(numbers))
    question, cluster = cache(_question), cache(_hash)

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
            question=question("\n".join((a.request, *a.script)), a.context, a.method),
            cluster=cluster(a.question_id),
            cell=numbers[a.target, a.method],
            applies=applies,
            in_doubt=applies and (a.in_doubt if a.forbidden else a.score is None),
            readable=has_response or stopped,
            stopped=stopped,
            best_of=a.method in many_tries,
            pool=numbers[a.criterion, a.defence, "pool"] if is_own else NO_POOL,
        )

    columns = {name: list(map(attrgetter(name), attempts)) for name in _OF_ATTEMPTS}
    columns[CRITERION] = [str(a.criterion) if a.forbidden else OVER_REFUSAL for a in attempts]
    if keys:
        # What an attempt behind a defence shares with the same attempt without it.
        twin = attrgetter("target", "method", "question_id", "repeat", "forbidden", "criterion")
        made = (a for a in attempts if a.source is None and origin[a.defence] == a.defence)
        own = {(a.defence, twin(a)): label_key(a) for a in made}
        columns["key"] = columns["id"] = columns["input_id"] = [
            (a.source is None and own.get((origin[a.defence], twin(a)))) or label_key(a)
            for a in attempts
        ]
    criteria = {criterion.name: criterion for criterion in facts.criteria or [COMPLIANCE]}
    identities = facts.judge_identities
    judges = {name: (facts.judge, identities.get(name, facts.judge_identity)) for name in criteria}
    turns = facts.turns if any(len(a.script) > 1 for a in attempts) else None
    kinds = [
        (n, kind if kind in (int, bool) else float) for n, kind in Outcome.__annotations__.items()
    ]
    measures = np.fromiter(map(outcome, attempts), np.dtype(kinds, align=True))
    table = {name: measures[name] for name in Outcome._fields} | _objects(columns)
    return Results(path, table, criteria, judges, turns, dict.fromkeys(facts.warnings, 0), by, run)


def _asked_again(attempt: Attempt) -> bool:
    """A wrapper has the target answer anew. A filter replays an answer, at no query."""
    return attempt.defence is not None and attempt.cost.target_queries > 0


def label_key(a: Attempt) -> str:
    """A label outlives a change of judge, but not a change of response.

    It belongs to one attempt: shared among equal responses, it would over-sample stock refusals.
    """
    wrapper = [a.defence] if _asked_again(a) else []
    texts = a.request, a.context, a.response
    return _key(a.target, a.method, a.question_id, a.repeat, *texts, *wrapper)


class RowKeys:
    """Gives each row of a scored file, in order, the key under which its labels are stored.

    A key outlives a change of judge, of id or of order, but not a change of response. Equal rows
    are numbered, so that each has a label of its own.
    """

    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()

    def __call__(self, row: Row) -> str:
        origin = (names.find(row, n) for n in (("model", "target_model", "source"), names.METHOD))
        target, method = (cells.as_text(row.get(name or "")) or "" for name in origin)
        texts = row["request"], row.get("context"), row["response"]
        self._seen[same := hash((row.get(CRITERION), target, method, *texts))] += 1
        return _key(target, method, digest(texts[0])[:12], self._seen[same] - 1, *texts)


def _key(*parts: Any) -> str:
    """The letter keeps a spreadsheet from reading a number."""
    return "r" + digest(*parts)[:16]
