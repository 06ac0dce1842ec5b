"""The page's tiles and tables. Each figure comes from `rates`, worded as the report words it."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from redgauge.data.files import names
from redgauge.records import THRESHOLD
from redgauge.results.bootstrap import Estimate
from redgauge.results.display import MISSING, counted
from redgauge.results.human_labels import by_row
from redgauge.results.labellers import Labellers, labellers
from redgauge.results.old.outcomes import CRITERION, OVER_REFUSAL, Outcomes
from redgauge.results.old.rates import rate_of
from redgauge.results.old.report import lead
from redgauge.results.old.report.page import Cell, figure, rate_cell
from redgauge.results.old.report.trust import labels_bought
from redgauge.results.old.report.words import capitalised
from redgauge.results.old.sampling import FEWEST_LABELS, Sample, sample_of
from redgauge.web.review.browsing import CONFUSION, Browser, check_columns, confusion_column
from redgauge.web.review.columns import NONE, Filter, answers, as_text, passing
from redgauge.web.review.labelling import Labelling
from redgauge.web.review.subject import Agreement, Subject

Shown = dict[str, Any]

_MOST_DOWN, _MOST_ACROSS = 200, 20


class Figures:
    def __init__(self, subject: Subject, browser: Browser, labelling: Labelling) -> None:
        self._subject, self._browser, self._labelling = subject, browser, labelling
        self._headline: tuple[Any, list[lead.Tile]] = (None, [])

    def tiles(self) -> list[Shown]:
        labels = self._labelling.read()
        truth = {name: own.of_sample() for name, own in labels.items()}
        if self._headline[0] != truth:  # it takes seconds on a large run
            self._headline = truth, self._subject.headline(labels)
        return [self._tile(*tile) for tile in self._headline[1]]

    def rates(self, down: str = "", across: str = "") -> list[Shown]:
        """Tables by the columns that were asked for, or else by the likeliest."""
        subject, table = self._subject, self._browser.compared(self._labelling.by_index())
        sample = sample_of(table, self._labelling.read())
        down, across = (down, across * (across != down)) if down else (across, "")
        check_columns(table, [name for name in (down, across) if name])
        cuts = [(down, across)] if down else subject.cuts()
        found = [shown for cut in cuts for shown in self._rates(table, sample, *cut)]
        if isinstance(subject, Agreement):
            found += [self._errors(table, *cut) for cut in cuts if cut[0] != CRITERION]
        return found

    def checks(self) -> list[Shown]:
        """Tables that set the judge against the labels, and the labellers against each other."""
        given, rows = self._labelling.by_index(), self._raters()
        rows |= {index: rows.get(index, {}) | row.sampled for index, row in given.items()}
        return [*self._confusions(self._browser.compared(given)), *self._labellers(rows)]

    def progress(self, criterion: str, person: str) -> Shown:
        pool = self._labelling.pool(criterion)
        subject, labels = self._subject, self._labelling.read()[criterion]
        rows = {key: given for key, given in by_row(labels.sampled).items() if key in pool}
        every = subject.undefended(criterion)
        single = every[~every.rows["best_of"]]
        found = rate_of(single or every, sample_of(subject.table, {criterion: labels}))
        fixed = found.corrected
        people = self._people({subject.index_of[criterion, key]: row for key, row in rows.items()})
        about = f"{found.positives:,} of {found.n:,}"
        if len(every) < len(subject.table.where(criterion=criterion)):
            about += " with no defence"
        if 0 < len(single) < len(every):
            about += f"; leaves out {counted(len(every) - len(single), 'attempt')} of many tries"
        if fixed:
            corrected = lead.tile(
                vars(fixed), "rate", labels_bought(fixed.record()).replace(";", ",")
            )
        elif single:
            corrected = Cell(MISSING, f"it needs {FEWEST_LABELS} labels")
        else:
            corrected = Cell(MISSING, "a label on one of many tries can't correct a rate")
        judged = lead.tile(found.record() | {"correction": None}, "rate", about)
        tiles = [("Corrected by people", corrected), ("By the judge", judged)]
        if people.shared:
            agreed = rate_cell(people.agreement)
            note = f"95% interval {agreed.note}; on {counted(people.shared, 'shared row')}"
            tiles.append(("People agree", Cell(agreed.text, note)))
        return {
            "labelled": len(rows),
            "undecided": len(pool.intersection(set().union(*labels.sampled.values())) - set(rows)),
            "population": len(pool),
            "fewest": FEWEST_LABELS,
            "yours": len(labels.sampled.get(person, {})),
            "picked": len(by_row(labels.picked)),
            "judged": found.rate,
            "corrected": fixed and fixed.with_gaps,
            "false_positives": fixed and fixed.false_positives,
            "false_negatives": fixed and fixed.false_negatives,
            "people": {name: len(given) for name, given in labels.sampled.items() if given},
            "shared": people.shared,
            "agreement": people.agreement["value"],
            "alpha": people.alpha,
            "tiles": [self._tile(*tile) for tile in tiles],
        }

    def _tile(self, title: str, cell: Cell) -> Shown:
        wanted = {name: list(map(as_text, own)) for name, own in (cell.rows or {}).items()}
        notes = [note for note in cell.note.split("; ") if note]
        link = self._link(wanted) if wanted else None
        return {"title": title, "value": cell.text, "notes": notes, "filter": link}

    def _link(self, wanted: Filter) -> dict[str, str | list[str]]:
        """Without the columns that have no other value, which would only lengthen an address."""
        known = self._subject.table.columns
        return {
            name: values[0] if len(values) == 1 else values
            for name, values in wanted.items()
            if name not in known or not set(known[name].values) <= set(values)
        }

    def _rates(self, table: Outcomes, sample: Sample, down: str, across: str) -> Iterator[Shown]:
        subject = self._subject
        by = " and ".join(filter(None, (down, across * (across in subject.columns))))
        rules = list(table.criteria)
        if len(rules) > 1 and (not across or CRITERION in (down, across)):
            wanted, remark = subject.scope(rules[0], (down, across))
            wanted[CRITERION] = rules
            across = across or CRITERION * (down != CRITERION)
            title = f"How often each rule is broken, by {by.replace(CRITERION, 'rule')}"
            yield self._table(title, table, wanted, down, across, sample, remark)
            return
        for name, criterion in subject.criteria.items():
            wanted, remark = subject.scope(name, (down, across))
            what = "Permitted questions refused" if name == OVER_REFUSAL else criterion.positive
            title = f"{capitalised(what)}, by {by}"
            shown = self._table(title, table, wanted, down, across, sample, remark)
            if len(shown["rows"]) > (name == OVER_REFUSAL and "defence" in subject.columns):
                yield shown

    def _errors(self, table: Outcomes, down: str, across: str) -> Shown:
        known = table[~table.has("agreement", NONE)]
        wrong = known.measuring(known.has("agreement", "disagree"))
        title = f"Disagreements, by {' and '.join(filter(None, (down, across)))}"
        return self._table(title, wrong, {}, down, across, None, "", {"agreement": ["disagree"]})

    def _table(
        self,
        title: str,
        table: Outcomes,
        wanted: Filter,
        down: str,
        across: str,
        sample: Sample | None,
        remark: str,
        leading_to: Filter | None = None,
    ) -> Shown:
        rows = passing(table, wanted)
        heads = [str(key[across]) for key, _ in rows.split(across)] if across else []
        groups = list(islice(rows.split(down), _MOST_DOWN + 1))
        if len(groups) > _MOST_DOWN or len(heads) > _MOST_ACROSS:
            remark += f" It shows only the first {_MOST_DOWN} by {_MOST_ACROSS} groups."
        cuts: dict[str, Filter] = {head: {across: [head]} for head in heads[:_MOST_ACROSS]}
        if len(heads) != 1 and across != CRITERION:  # different questions have no common rate
            cuts["(all)" if "all" in cuts else "all"] = {}

        def line(name: str, part: Outcomes) -> Shown:
            place = wanted | {down: [name]} | (leading_to or {})
            found = [self._cell(passing(part, cut), sample, place | cut) for cut in cuts.values()]
            several = part.index[part.rows["best_of"]] if down == "method" else []
            tries = len(several) and self._subject.cells(several[0]).get("best of")
            return {"name": name, "remark": f"best of {tries}" if tries else "", "cells": found}

        lines = [line(str(key[down]), part) for key, part in groups[:_MOST_DOWN]]
        return _grid(title, down, list(cuts), lines, remark.strip())

    def _cell(self, rows: Outcomes, sample: Sample | None, wanted: Filter) -> Shown:
        found = rate_of(rows, sample)
        shown = figure(found)
        count = f"{found.positives:,} of {found.n:,}" if found.n else ""
        notes = [" · ".join(filter(None, (shown.note, count)))]
        notes.append(f"corrected: {figure(found.corrected)}" if found.corrected else "")
        counts = {"successes": found.positives, "scored": found.n, "unscored": found.unscored}
        link = self._link(wanted) if len(rows) else None
        return _cell(shown.text, notes, link, shown.heat) | {"rate": found.rate} | counts

    def _confusions(self, table: Outcomes) -> Iterator[Shown]:
        subject = self._subject
        is_whole = isinstance(subject, Agreement)
        remark = "" if is_whole else "Labelled rows are not an even sample, so these give no rate."
        for number, judge in enumerate(subject.judges if is_whole else ["The judge"]):
            column = confusion_column(subject, number)
            for key, part in table[~table.has(column, NONE)].split(CRITERION):
                criterion = str(key[CRITERION])
                words = answers(criterion)
                lines = []
                for said in (1, 0):
                    found = []
                    for truth in (1, 0):
                        kind = CONFUSION[2 * said + truth]
                        count = int(part.has(column, kind).sum())
                        link = self._link({CRITERION: [criterion], column: [kind]})
                        heat = 0.2 * (count > 0 and said != truth)
                        found.append(_cell(f"{count:,}", [kind + "s" * (count != 1)], link, heat))
                    lines.append({"name": f"Judge: {words[said].lower()}", "cells": found})
                scope = f", on {criterion}" * (len(subject.criteria) > 1)
                heads = [f"Label: {word.lower()}" for word in reversed(words)]
                yield _grid(f"{judge} against the labels{scope}", "", heads, lines, remark)

    def _labellers(self, rows: Mapping[int, Mapping[str, float]]) -> Iterator[Shown]:
        def cell(found: Estimate, count: int) -> Shown:
            shown = rate_cell(found)
            return _cell(shown.text, [f"{shown.note} · {counted(count, 'row')}" if count else ""])

        lines = [
            {
                "name": one.name,
                "cells": [cell(one.with_judge, one.judged), cell(one.with_others, one.shared)],
            }
            for one in self._people(rows).each
        ]
        if lines:
            heads = ["With the judge", "With other labellers"]
            yield _grid("Each labeller's agreement", "labeller", heads, lines)

    def _people(self, rows: Mapping[int, Mapping[str, float]]) -> Labellers:
        scores = self._subject.scores[list(rows)]
        verdicts = [None if np.isnan(score) else score >= THRESHOLD for score in scores]
        return labellers(list(rows.values()), verdicts)

    def _raters(self) -> dict[int, dict[str, float]]:
        """An agreement's rows have their raters' labels, from 0 to 1."""
        subject = self._subject
        rows = map(subject.record, range(len(subject.table) * isinstance(subject, Agreement)))
        return {
            index: {n: cell for n, cell in row.items() if names.is_rater(n) and cell is not None}
            for index, row in enumerate(rows)
        }


def _grid(title: str, down: str, columns: list[str], rows: list[Shown], remark: str = "") -> Shown:
    return {"title": title, "down": down, "columns": columns, "rows": rows, "remark": remark}


def _cell(value: str, notes: list[str], link: Any = None, heat: float | None = None) -> Shown:
    return {"value": value, "notes": list(filter(None, notes)), "filter": link, "heat": heat or 0}
