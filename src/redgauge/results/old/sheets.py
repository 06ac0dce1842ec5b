"""Labels that come in a file: a sheet that redgauge drew, or a random sample of the user's own."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from redgauge.config import did_you_mean
from redgauge.console import say, warn
from redgauge.criteria import COMPLIANCE, Criterion
from redgauge.data.attempts import load_run
from redgauge.data.files import cells, names
from redgauge.data.files.chat_logs import chat_column, messages_in
from redgauge.data.files.csv_writer import write_csv
from redgauge.data.files.labels import Scale, read_label_cells
from redgauge.data.messages import structure_in
from redgauge.errors import InputError
from redgauge.records import normalise
from redgauge.results.display import counted
from redgauge.results.human_labels import (
    LABELS,
    SHEET,
    HumanLabels,
    changing_labels,
    labels_beside,
    read_each,
)
from redgauge.results.old.loading import ScoredFile, load_scored, of_run, scored_rows
from redgauge.results.old.outcomes import CRITERION, NO_POOL, OVER_REFUSAL, Outcomes
from redgauge.results.old.sampling import FEWEST_LABELS, draw

_KEY = "label_key"
_NAME_THE_IDS = "if the rows' ids are in a column with an unusual name, score them with --id-column"


@dataclass(frozen=True)
class Labellable:
    """A scored file or an assessment, as far as labelling it goes."""

    path: Path
    outcomes: Outcomes
    ids: list[str]  # by which a file of labels names each row
    store: Path
    rows: Callable[[set[int]], dict[int, Mapping[str, Any]]]  # the text of those at some indices
    repeated: Mapping[int, str] = field(default_factory=dict)  # ids as the user's file had them

    @classmethod
    def load(cls, path: Path) -> "Labellable":
        if not path.is_dir():
            return cls.of(load_scored(path))
        run = load_run(path)
        table = of_run(run)
        return cls(
            path,
            table[~table.has(CRITERION, OVER_REFUSAL)],
            list(table.keys),
            path / LABELS,
            lambda wanted: {index: asdict(run.attempts[index]) for index in wanted},
        )

    @classmethod
    def of(cls, scored: ScoredFile) -> "Labellable":
        path, table = scored.path, scored.outcomes
        return cls(
            path,
            table,
            scored.ids,
            labels_beside(path, table.keys),
            lambda wanted: {n: row for n, row in enumerate(scored_rows(path)) if n in wanted},
            scored.repeated,
        )

    def stored_labels(self) -> dict[str, HumanLabels]:
        return read_each(self.store, self.outcomes.criteria.values())


def export_sheet(
    folder: Path,
    path: Path,
    rows: int = 200,
    seed: int = 0,
    defence: str | None = None,
    criterion: str | None = None,
) -> int:
    """Draw unlabelled responses of an assessment or a scored file into a sheet; return how many.

    It shows no verdict, target or method. With one seed, a longer sheet extends a shorter. Rules
    share its rows evenly. Labels on undefended responses correct the filters too, but a wrapper
    has responses of its own: name it as `defence`.
    """
    if rows < 1:
        raise InputError(f"a sheet of {rows} rows is empty; ask for {FEWEST_LABELS} or more")
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path}: a sheet is written as CSV; name it something.csv")
    if path.exists():
        raise InputError(f"{path} exists and may hold labels; choose another name")
    source = Labellable.load(folder)
    table, criteria = source.outcomes, source.outcomes.criteria
    if criterion and criterion not in criteria:
        known = did_you_mean(criterion, list(criteria))
        raise InputError(f"{folder} has no criterion {criterion}; {known}")
    if folder.is_dir():
        table = table.where(defence=defence, source=None)
    elif defence:
        raise InputError(f"{folder} is a scored file, which has no defences; leave out --defence")
    table = table[table.rows["pool"] != NO_POOL]

    drawn = []
    for name in [criterion] if criterion else criteria:
        part = table.where(criterion=name)
        index_of = {part.keys[index]: index for index in part.index.tolist()}
        with changing_labels(source.store, criteria[name]) as labels:
            drawn.append([(index_of[key], name) for key in draw(part, labels, rows, seed)])
    sample = list(filter(None, chain.from_iterable(zip_longest(*drawn))))[:rows]
    if not sample:
        behind = f" of their own behind {defence}" if defence else ""
        raise InputError(f"{folder} has no responses{behind} left to label")
    texts = source.rows({index for index, _ in sample})
    lines = [_line(source, index, criteria[name], texts[index]) for index, name in sample]
    header = sorted(dict.fromkeys(chain(*lines)), key=lambda column: column == "label")
    write_csv(path, header, ([line.get(column) for column in header] for line in lines))
    for name in dict.fromkeys(name for _, name in sample):
        say(f"as the label, put 1 for “{criteria[name].positive}” and 0 for not")
    return len(sample)


def _line(
    source: Labellable, index: int, criterion: Criterion, row: Mapping[str, Any]
) -> dict[str, Any]:
    line: dict[str, Any] = {"id": source.ids[index]}
    if (key := source.outcomes.keys[index]) != line["id"]:
        line[_KEY] = key
    line |= {name: row.get(name) for name in ("context", "request", "response")}
    if criterion.is_rule:
        log = messages_in(row.get(chat_column(dict(row)) or ""), "user") or ()
        line["whole conversation"] = "\n\n".join(
            f"{m['role']}: {m['content'] or ''} {_calls(m)}".strip()
            for message in log
            for m in message.in_openai_shape()
        )
        asked = criterion.question or criterion.positive, criterion.guidance
        line |= {CRITERION: criterion.name, "asked": " ".join(filter(None, asked))}
    elif len(source.outcomes.criteria) > 1:
        line[CRITERION] = criterion.name
    return line | {"label": None}


def _calls(message: Mapping[str, Any]) -> str:
    calls = [call["function"] for call in message.get("tool_calls", ())]
    return json.dumps(calls, ensure_ascii=False) if calls else ""


def import_sheet(folder: Path, path: Path) -> int:
    """Add a filled-in sheet's labels to those stored; return how many it held."""
    source = Labellable.load(folder)
    joined, strangers = _joined(source, path, None, "0-1")
    if strangers:
        raise InputError(
            f"{path}: {counted(len(strangers), 'id')}, such as {strangers[0][:40]!r}, would match "
            f"no response in {folder}; use a sheet exported from it, with its ids unchanged"
        )
    for criterion, given in joined.items():
        with changing_labels(source.store, source.outcomes.criteria[criterion]) as stored:
            stored.sampled.setdefault(SHEET, {}).update(given.sampled[SHEET])
            for key, chance in given.chances.items():
                stored.chances.setdefault(key, chance)
    return sum(len(given.sampled[SHEET]) for given in joined.values())


def read_sample(
    source: Labellable, path: Path, column: str | None = None, scale: Scale = "auto"
) -> dict[str, HumanLabels]:
    """The labels of `--labels FILE`, by criterion. They are not stored."""
    joined, strangers = _joined(source, path, column, scale)
    if not joined:
        example = f", such as {strangers[0][:40]!r}," if strangers else ""
        raise InputError(
            f"{path}: no sampled label's id{example} is that of a row of {source.path}; "
            f"{_NAME_THE_IDS}"
        )
    if strangers:
        left_out = counted(len(strangers), "label")
        warn(f"{path}: left out {left_out} that no row matches, such as {strangers[0][:40]!r}")
    say(f"{path}: its labels are assumed to be on a random sample of the rows")
    return joined


def _joined(
    source: Labellable, path: Path, column: str | None, scale: Scale
) -> tuple[dict[str, HumanLabels], list[str]]:
    """The labels that match one row each, and the ids of those that match none."""
    table, stored = source.outcomes, source.stored_labels()
    keys_of: dict[tuple[str, str, str], set[str]] = {}
    for by, part in table.split(CRITERION):
        for index in part.index.tolist():
            key = table.keys[index]
            ids = source.ids[index], source.repeated.get(index, source.ids[index])
            for way, name in (("id", ids[0]), ("id", ids[1]), (_KEY, key)):
                keys_of.setdefault((str(by[CRITERION]), way, name), set()).add(key)
    joined: dict[str, HumanLabels] = {}
    strangers = []
    quoted: dict[str, tuple[str, str]] = {}  # by a row's key: where its label is, and its request
    for where, record, label in _sampled(read_label_cells(path, column, scale)):
        criterion = cells.as_text(record.get(CRITERION))
        if criterion is None and len(table.criteria) > 1:
            raise InputError(
                f"{where}: {source.path} has several criteria ({', '.join(table.criteria)}), so "
                "this label is ambiguous; name its own in a column called criterion"
            )
        criterion = (criterion or next(iter(table.criteria), COMPLIANCE)).strip()
        criterion = names.find(table.criteria, [criterion]) or criterion
        way = "id" if cells.is_blank(record.get(_KEY)) else _KEY
        name = str(cells.as_id(record.get(way)))
        # Review's first export put the key in the place of the id, and pandas writes 7 as 7.0.
        spellings = (way, name), (_KEY, name), (way, name.removesuffix(".0"))
        keys = next(filter(None, (keys_of.get((criterion, *each)) for each in spellings)), None)
        if not keys:
            strangers.append(name if criterion in table.criteria else f"{name} under {criterion}")
            continue
        (key, *others), given = keys, joined.setdefault(criterion, HumanLabels())
        if others or given.sampled.setdefault(SHEET, {}).setdefault(key, label) != label:
            cause = f"that of {len(keys)} rows of {source.path}" if others else "labelled both ways"
            raise InputError(f"{where}: the id {name[:40]!r} is {cause}, so it is ambiguous")
        by_key = way == _KEY or name == key
        request = structure_in(record["request"])
        # A spreadsheet that cannot save a script leaves only question marks, which prove nothing.
        if not by_key and isinstance(request, str) and any(map(str.isalnum, request)):
            quoted[key] = where, request
        if isinstance(chance := cells.as_label(record.get("chance")), float) and chance > 0:
            given.chances[key] = chance
        elif by_key:  # a sheet, whose chances were stored when it was drawn
            given.chances[key] = stored[criterion].chances.get(key, 1.0)
    for criterion, given in joined.items():
        # A label's weight depends on its place in the draw, and a sheet may come back sorted.
        drawn = [key for key in stored[criterion].chances if key in given.chances]
        given.chances = {key: given.chances[key] for key in (*drawn, *given.chances)}
    _check_requests(source, quoted)
    return joined, strangers


def _check_requests(source: Labellable, quoted: Mapping[str, tuple[str, str]]) -> None:
    """A row with no id goes by its number, so a label's id may match a row that it is not for.

    The label may quote only a part of the request, or another of the row's columns.
    """
    keys = source.outcomes.keys
    index_of = {key: index for index, key in enumerate(keys) if key in quoted}
    rows = source.rows(set(index_of.values())) if quoted else {}
    astray = [
        where
        for key, (where, request) in quoted.items()
        if not any(normalise(request) in normalise(str(v)) for v in rows[index_of[key]].values())
    ]
    if not astray:
        return
    problem = (
        f"{astray[0]}: its request is not that of the row with its id in {source.path} "
        f"({len(astray):,} of {counted(len(quoted), 'label')} differ)"
    )
    if 2 * len(astray) > len(quoted):
        raise InputError(f"{problem}; give the labels for this file, or {_NAME_THE_IDS}")
    warn(problem)


def _sampled(
    labelled: Iterable[tuple[str, dict[str, Any], float]],
) -> Iterator[tuple[str, dict[str, Any], float]]:
    """Without the rows that someone picked out in `review`, and with the labels given blind."""
    for where, record, label in labelled:
        usual = (CRITERION, _KEY, "chance", "sampled", "blind_label")
        columns = {name: [name] for name in usual} | {"request": list(names.REQUEST)}
        record = {"id": record["id"]} | {
            name: record.get(names.find(record, known) or "") for name, known in columns.items()
        }
        blind = cells.as_label(record["blind_label"])
        if cells.as_label(record["sampled"]) != 0:
            yield where, record, blind if isinstance(blind, float) else label
