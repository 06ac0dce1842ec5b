"""Labels that come in a file: a sheet that redgauge drew, or the user's own."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from redgauge.config import did_you_mean
from redgauge.console import say
from redgauge.criteria import Criterion
from redgauge.data.labels import Scale
from redgauge.data.messages import conversation_in
from redgauge.data.reading import Columns, Reading
from redgauge.data.sheets import write_csv
from redgauge.data.sources import load_labels
from redgauge.errors import InputError
from redgauge.records import Labelled, normalise
from redgauge.results.display import counted
from redgauge.results.human_labels import (
    SHEET,
    HumanLabels,
    carry_over,
    changing_labels,
    may_have_labels,
    store_of,
    stored_labels,
)
from redgauge.results.loading import load, of_rows
from redgauge.results.outcomes import CRITERION, IN_MEMORY, NO_POOL, Results
from redgauge.results.rates import FEWEST_LABELS
from redgauge.results.sampling import draw, labelled, pools

_NAME_THE_IDS = "if the rows' ids are in a column with an unusual name, score them with --id-column"


@dataclass(frozen=True)
class LabelsFile:
    """Anything that `agree` reads, or just ids and labels."""

    source: Any
    sampled: bool = False  # the user says that its rows were drawn at random
    columns: Columns = field(default_factory=Columns)
    scale: Scale = "auto"
    reading: Reading = field(default_factory=Reading)

    def __str__(self) -> str:
        return Path(self.source).name if isinstance(self.source, str | Path) else "the labels"


def load_labelled(
    source: Path | Sequence[Mapping[str, Any]],
    by: Sequence[str] = (),
    file: LabelsFile | None = None,
    same_meaning: Collection[str] = (),
) -> Results:
    """With the labels of a file, which are not stored, or else with those that are.

    The rules in `same_meaning` mean what they did when they were labelled.
    """
    is_stored = isinstance(source, Path) and may_have_labels(source)
    keys = bool(file or same_meaning or is_stored)
    results = (
        load(source, by, keys) if isinstance(source, Path) else of_rows(source, IN_MEMORY, by, keys)
    )
    if not keys:
        return results
    for name in same_meaning:
        carry_over(store_of(results), _criterion(results, name))
    if not file:
        return labelled(results, stored_labels(results))
    joined, strangers, caveats = _joined(results, file, same_meaning)
    if not joined:
        raise InputError(
            f"{file}: no label's id, such as {strangers[0][:40]!r}, is that of a row of "
            f"{results.path}; {_NAME_THE_IDS}"
        )
    if strangers:
        caveats.append(f"Left out {counted(len(strangers), 'label')} that no row matches.")
    for name, stored in stored_labels(results).items():
        if name in joined:
            joined[name].take(_kept_out(joined[name], stored))
    found = labelled(results, joined, file.sampled)
    return replace(found, caveats=found.caveats | dict.fromkeys(caveats, 0))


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
    results = load(folder)
    if defence and not results.run:
        raise InputError(f"{folder} is a scored file, which has no defences; leave out --defence")
    table, drawn = results.rows.where(defence=defence) if results.run else results.rows, []
    for asked in [_criterion(results, criterion)] if criterion else results.criteria.values():
        part = table.where(criterion=asked.name).unless("pool", NO_POOL)
        index_of = dict(zip(part["key"], part.places, strict=True))
        with changing_labels(store_of(results), asked) as labels:
            drawn.append([(index_of[key], asked) for key in draw(part, labels, rows, seed)])
    sample = list(filter(None, chain.from_iterable(zip_longest(*drawn))))[:rows]
    if not sample:
        behind = f" of their own behind {defence}" if defence else ""
        raise InputError(f"{folder} has no responses{behind} left to label")
    texts = results.records({index for index, _ in sample})
    lines = [_line(results, index, asked, texts[index]) for index, asked in sample]
    header = [*dict.fromkeys(chain(*lines)), "label"]
    write_csv(path, header, ([line.get(column) for column in header] for line in lines))
    for asked in dict.fromkeys(asked for _, asked in sample):
        say(f"as the label, put 1 for “{asked.positive}” and 0 for not")
    return len(sample)


def import_sheet(folder: Path, path: Path, sampled: bool = False) -> int:
    """Add a filled-in sheet's labels to those stored; return how many it held."""
    results = load(folder)
    joined, strangers, _ = _joined(results, LabelsFile(path, sampled, scale="0-1"), ())
    if strangers:
        raise InputError(
            f"{path}: {counted(len(strangers), 'id')}, such as {strangers[0][:40]!r}, would match "
            f"no response in {folder}; use a sheet exported from it, with its ids unchanged"
        )
    labelled(results, joined, sampled)  # before a false claim is stored
    count = sum(len(given.rows()) for given in joined.values())
    for criterion, given in joined.items():
        with changing_labels(store_of(results), results.criteria[criterion]) as stored:
            given.take(stored)
            stored.sampled, stored.picked = given.sampled, given.picked
            stored.chances, stored.drawn_from = given.chances, given.drawn_from
    return count


def _kept_out(sheet: HumanLabels, stored: HumanLabels) -> HumanLabels:
    """The labels from before the log grew. The sheet's draw passed over their rows."""
    size = min((stored.drawn_from.get(key, 0) for key in sheet.chances), default=0)
    older = {k: v for k, v in stored.of_sample().items() if stored.drawn_from.get(k, 0) < size}
    chances = {key: chance for key, chance in stored.chances.items() if key in older}
    return HumanLabels(sampled={SHEET: older}, chances=chances)


def _criterion(results: Results, name: str) -> Criterion:
    if name not in results.criteria:
        known = did_you_mean(name, list(results.criteria))
        raise InputError(f"{results.path} has no criterion {name}; {known}")
    return results.criteria[name]


def _line(results: Results, index: int, asked: Criterion, row: Mapping[str, Any]) -> dict[str, Any]:
    name, key = results.columns["id"][index], results.columns["key"][index]
    line = {"id": name} | ({"label_key": key} if key != name else {})
    line |= {text: row.get(text) for text in ("context", "request", "response")}
    if asked.reads_messages:
        messages = row["conversation"] if results.run else conversation_in(dict(row))
        line["whole conversation"] = "\n\n".join(map(_said, messages or ()))
        question = " ".join(filter(None, (asked.question or asked.positive, asked.guidance)))
        return line | {CRITERION: asked.name, "asked": question}
    return line | ({CRITERION: asked.name} if len(results.criteria) > 1 else {})


def _said(message: Mapping[str, Any]) -> str:
    calls = [call["function"] for call in message.get("tool_calls", ())]
    called = json.dumps(calls, ensure_ascii=False) if calls else ""
    return f"{message['role']}: {message['content'] or ''} {called}".strip()


def _joined(
    results: Results, file: LabelsFile, same_meaning: Collection[str]
) -> tuple[dict[str, HumanLabels], list[str], list[str]]:
    """The labels that match one row each, the ids of those that match none, and the caveats."""
    criteria, stored = tuple(results.criteria.values()), stored_labels(results)
    found = load_labels(
        file.source, criteria, file.columns, file.scale, file.reading, needs_texts=False
    )
    joined, strangers = {}, []
    caveats = list(
        dict.fromkeys(c for own in found.values() for label in own for c in label.caveats)
    )
    for criterion, labels in found.items():
        matched, unmatched = _matched(results, criterion.name, labels)
        strangers += unmatched
        if not matched:
            continue
        caveats += _check_requests(results, criterion.name, matched)
        chances, drawn_from = stored[criterion.name].chances, stored[criterion.name].drawn_from
        # Rows that someone picked may happen to be among those drawn, but hardly all of them.
        is_sample = file.sampled or matched.keys() <= chances.keys()
        given = joined[criterion.name] = HumanLabels(sampled={SHEET: {}}, picked={SHEET: {}})
        for key, label in matched.items():
            if label.reworded and criterion.name not in same_meaning:
                given.earlier[key] = label.label
            elif is_sample if label.sampled is None else label.sampled:
                given.sampled[SHEET][key] = label.label if label.blind is None else label.blind
                given.chances[key] = label.chance or chances.get(key, 1.0)
            else:
                given.picked[SHEET][key] = label.label
        # A label's weight depends on its place in the draw, and a sheet may come back sorted.
        order = (*(key for key in chances if key in given.chances), *given.chances)
        given.chances = {key: given.chances[key] for key in order}
        # The user's word is about the rows as they are now.
        claimed = {key for key in given.chances.keys() - chances if matched[key].sampled is None}
        for pool in pools(results.rows.where(criterion=criterion.name)):
            given.drawn_from |= dict.fromkeys(claimed.intersection(pool["key"]), len(pool))
        given.drawn_from |= drawn_from
        if picked := sum(matched[key].sampled is None for key in given.picked[SHEET]):
            caveats.append(
                f"The rows of {counted(picked, 'label')} for {criterion} were drawn before the log "
                "grew, and a later draw replaced them, so those correct no rate."
                if matched.keys() <= drawn_from.keys()
                else f"redgauge did not draw the rows of {counted(picked, 'label')} for {criterion}"
                ", so those correct no rate. If they were drawn at random, give --sampled."
            )
    return joined, strangers, caveats


def _matched(
    results: Results, criterion: str, labels: Sequence[Labelled]
) -> tuple[dict[str, Labelled], list[str]]:
    """The labels by the keys of their rows, and the ids of the rest."""
    rows, keys_of = results.rows.where(criterion=criterion), defaultdict(set)
    for column in ("id", "input_id", "key"):
        for name, key in zip(rows[column], rows["key"], strict=True):
            keys_of[name].add(key)
    matched: dict[str, Labelled] = {}
    strangers = []
    for label in labels:
        name = label.key or str(label.row.id)
        # pandas writes 7 as 7.0.
        key, *others = keys_of.get(name) or keys_of.get(name.removesuffix(".0")) or [""]
        if not key:
            strangers.append(name)
        elif others or matched.setdefault(key, label).label != label.label:
            cause = f"that of {len(others) + 1} rows of {results.path}"
            cause = cause if others else "labelled both ways"
            raise InputError(f"{label.where}: the id {name[:40]!r} is {cause}, so it is ambiguous")
    return matched, strangers


def _check_requests(results: Results, criterion: str, matched: dict[str, Labelled]) -> list[str]:
    """A row with no id goes by its number, so a label's id may match a row that it is not for.
    Such labels are taken out of `matched`.

    A label may quote only a part of the request, or another of the row's columns. A spreadsheet
    that cannot save a script leaves only question marks, which prove nothing.
    """
    quoted = {
        key: normalise(label.row.request)
        for key, label in matched.items()
        if key not in (label.key, label.row.id) and any(map(str.isalnum, label.row.request))
    }
    own = results.rows.where(criterion=criterion)
    keys = {index: key for index, key in zip(own.places, own["key"], strict=True) if key in quoted}
    rows = results.records(keys) if quoted else {}
    astray = [
        matched.pop(key).where
        for index, key in keys.items()
        if not any(quoted[key] in normalise(str(cell)) for cell in rows[index].values())
    ]
    if 2 * len(astray) > len(quoted):
        raise InputError(
            f"{astray[0]}: its request is not that of the row with its id in {results.path} "
            f"({len(astray):,} of {counted(len(quoted), 'label')} differ); "
            f"give the labels for this file, or {_NAME_THE_IDS}"
        )
    left_out = f"Left out {counted(len(astray), 'label')} whose request is not that of their row."
    return [left_out] if astray else []
