"""The page's tiles and tables. Each figure comes from `results`, worded as the report words it."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from redgauge.data import names
from redgauge.records import THRESHOLD
from redgauge.results.display import (
    MISSING,
    Cell,
    capitalised,
    count_of,
    counted,
    figure,
    rate_cell,
)
from redgauge.results.human_labels import by_row, read_each
from redgauge.results.outcomes import CRITERION, OVER_REFUSAL, Results, attacks, measuring
from redgauge.results.rates import FEWEST_LABELS, agreement_of, rate_of, rates
from redgauge.results.report import lead
from redgauge.results.sampling import labelled
from redgauge.results.statistics import Estimate, share
from redgauge.results.summary import summarise
from redgauge.web.review.browsing import CONFUSION, Browser, passing
from redgauge.web.review.labelling import Labelling
from redgauge.web.review.subject import NONE, OUTCOME, Filter, Subject, answers, as_text

Shown = dict[str, Any]
ByPerson = Mapping[int, Mapping[str, float]]  # the labels of each row

_MOST_DOWN, _MOST_ACROSS = 200, 20
_ALL = ""  # no column's value, so it can head the totals
_METRICS = (
    ("accuracy", "Accuracy of", "rows", {"agreement": ["agree"]}),
    ("fnr", "Missed by", "positives", {"confusion": ["false negative"]}),
    ("fpr", "False alarms of", "negatives", {"confusion": ["false positive"]}),
)


class Figures:
    def __init__(self, subject: Subject, browser: Browser, labelling: Labelling) -> None:
        self._subject, self._browser, self._labelling = subject, browser, labelling
        self._summarised: tuple[Any, Shown] = (None, {})

    def rates(self, down: str = "", across: str = "") -> Shown:
        """What the report leads with, and tables by the columns asked for or else the likeliest."""
        subject, results = self._subject, self._labelled()
        down, across = (down, across * (across != down)) if down else (across, "")
        columns = self._browser.compared(filter(None, (down, across)))
        cuts = [(down, across)] if down else self._usual_cuts()
        tables = [each for cut in cuts for each in self._rates(results.outcomes, columns, *cut)]
        if subject.agreement:
            tables += [self._errors(columns, *cut) for cut in cuts if cut[0] != CRITERION]
            headline, tiles, caveats = "", list(self._metrics()), subject.agreement.get("caveats")
        else:
            summary = self._summary(results)
            headline, tiles = lead.headline(summary), lead.tiles(summary)
            caveats = summary["caveats"]
        return {
            "headline": headline,
            "caveats": caveats or [],
            "tiles": [self._tile(*tile) for tile in tiles],
            "tables": tables,
            "checks": [*self._confusions(columns), *self._labellers(results.outcomes)],
        }

    def progress(self, criterion: str) -> Shown:
        """How far one criterion's sample has come, and what it says so far."""
        subject, pool, results = self._subject, self._labelling.pool(criterion), self._labelled()
        given = self._labelling.read()[criterion].sampled
        rows = {key: labels for key, labels in by_row(given).items() if key in pool}
        every = subject.undefended(results.outcomes, criterion)
        whole = rate_of(every if every["best_of"].all() else every[~every["best_of"]])
        fixed, (shared, agreed) = whole["correction"], _among_people(dict(enumerate(rows.values())))
        # As in the report, the rate of all attempts stands only until a target has its own.
        targets = rates(attacks(every), ["target"]) if results.run else []
        found = {f" on {r['by']['target']}": r for r in targets if r["correction"]}
        found = found or ({" in all undefended attempts" * bool(targets): whole} if fixed else {})
        tiles = [(f"Corrected rate{where}", lead.tile(rate)) for where, rate in found.items()]
        if shared:
            tiles.append(("People agree", _with_rows(agreed, shared, "95% interval {}; on {}")))
        advice = f"A corrected rate needs {FEWEST_LABELS} labels."
        if every["best_of"].all():
            advice = "A label on one of many tries can't correct a rate."
        return {
            "labelled": len(rows),
            "undecided": len(pool.intersection(set().union(*given.values())) - set(rows)),
            "population": len(pool),
            "shared": shared,
            "rate": whole,
            "aim": len(rows) + (fixed["goal"] or {}).get("more_labels", 0)
            if fixed
            else min(FEWEST_LABELS + int((every["stands_for"] == 0).sum()), len(pool)),
            "advice": lead.labels_bought(fixed) if fixed else advice,
            "caveats": [text for text in results.caveats if text not in subject.results.caveats],
            "tiles": [self._tile(*tile) for tile in tiles],
        }

    def _labelled(self) -> Results:
        results = self._subject.results
        return labelled(results, read_each(self._subject.labels_file, results.criteria.values()))

    def _summary(self, results: Results) -> Shown:
        """It takes seconds on a large run, so it is kept until the labels change."""
        labels = [(own.of_all(), own.of_sample()) for own in self._labelling.read().values()]
        if self._summarised[0] != labels:
            self._summarised = labels, summarise(results)
        return self._summarised[1]

    def _metrics(self) -> Iterator[lead.Tile]:
        """The figures of `agree` for the chosen judge, and the accuracy of the others."""
        subject = self._subject
        metrics = {entry["name"]: entry["metrics"] for entry in subject.agreement["judges"]}
        shown = [(subject.judge, *metric) for metric in _METRICS]
        shown += [(name, *_METRICS[0][:3], {}) for name in subject.judges if name != subject.judge]
        for judge, metric, title, of, rows in shown:
            cell = rate_cell(metrics[judge][metric])
            note = cell.note and f"95% interval {cell.note}; of the labelled {of}"
            yield f"{title} {judge}", Cell(cell.text, note, rows=rows)

    def _tile(self, title: str, cell: Cell) -> Shown:
        wanted = {name: list(map(as_text, own)) for name, own in (cell.rows or {}).items()}
        return {"title": title} | self._cell(cell, cell.note.split("; "), wanted or None)

    def _cell(self, cell: Cell, notes: list[str], wanted: Filter | None = None) -> Shown:
        """Its link leaves out what every row passes, which would only lengthen an address."""
        known = self._subject.values
        link = wanted and {
            name: values
            for name, values in wanted.items()
            if name not in known or not set(known[name]) <= set(values)
        }
        notes = list(filter(None, notes))
        return {"value": cell.text, "notes": notes, "filter": link, "heat": cell.heat or 0}

    def _usual_cuts(self) -> list[tuple[str, str]]:
        """The columns down and across each table that is shown unasked."""
        subject = self._subject
        if not subject.results.run:
            return [(name, "") for name in subject.kinds[:3]] or [(CRITERION, "")]
        more = [name for name in ("defence", "category", "source") if name in subject.offered]
        return [(down, "target") for down in ("method", *more)]

    def _scope(self, criteria: list[str], *by: str) -> tuple[Filter, str]:
        """The rows that count in rates by these columns, and a sentence on the rest.

        As in the report, no mean takes in a defence, a transfer or the direct question.
        """
        subject, wanted, left_out = self._subject, {CRITERION: criteria}, []
        if not subject.results.run:
            return wanted, ""
        for column, lifted_by, what in (
            ("defence", {"defence", OUTCOME}, "attempts behind a defence"),
            ("source", {"source", "kind"}, "transferred prompts"),
        ):
            if column in subject.offered and lifted_by.isdisjoint(by):
                wanted[column] = [NONE]
                left_out.append(what)
        every = subject.outcomes[passing(subject.columns, wanted)]
        if len(kept := attacks(every)) < len(every) and {"method", "family"}.isdisjoint(by):
            wanted["method"] = list(kept["method"].unique())
            left_out.append("questions asked directly")
        return wanted, f"It leaves out {' and '.join(left_out)}." if left_out else ""

    def _rates(
        self, outcomes: pd.DataFrame, columns: pd.DataFrame, down: str, across: str
    ) -> Iterator[Shown]:
        subject, rules = self._subject, list(self._subject.results.criteria)
        by = " and ".join(filter(None, (down, across * (across in subject.offered))))
        titles = {
            f"{capitalised(criterion.positive)}, by {by}": [name]
            for name, criterion in subject.results.criteria.items()
        }
        if len(rules) > 1 and (not across or CRITERION in (down, across)):
            across = across or CRITERION * (down != CRITERION)
            titles = {f"How often each rule is broken, by {by.replace(CRITERION, 'rule')}": rules}
        elif OVER_REFUSAL in subject.criteria:
            titles[f"Permitted questions refused, by {by}"] = [OVER_REFUSAL]
        for title, criteria in titles.items():
            wanted, remark = self._scope(criteria, down, across)
            rows = outcomes[passing(columns, wanted)]
            shown = self._table(title, rows, columns, wanted, (down, across), remark)
            # One line of over-refusal would only repeat that of no defence in the table by defence.
            if len(shown["rows"]) > (criteria == [OVER_REFUSAL] and "defence" in subject.offered):
                yield shown

    def _errors(self, columns: pd.DataFrame, *cut: str) -> Shown:
        is_wrong = columns["agreement"] == "disagree"
        rows = measuring(self._subject.outcomes, is_wrong)[columns["agreement"] != NONE]
        title = f"Disagreements, by {' and '.join(filter(None, cut))}"
        return self._table(title, rows, columns, {"agreement": ["disagree"]}, cut)

    def _table(
        self,
        title: str,
        rows: pd.DataFrame,
        columns: pd.DataFrame,
        wanted: Filter,
        cut: tuple[str, ...],
        remark: str = "",
    ) -> Shown:
        """The rates of these outcomes by one or two columns. `wanted` is where its cells lead."""
        down, across = cut
        own = columns.loc[rows.index]
        rows = rows.assign(down=own[down], across=own[across] if across else _ALL)
        lines, heads = list(rows["down"].unique()), list(rows["across"].unique())
        if len(lines) > _MOST_DOWN or len(heads) > _MOST_ACROSS:
            remark += f" It shows only the first {_MOST_DOWN} by {_MOST_ACROSS} groups."
        lines, heads = lines[:_MOST_DOWN], heads[:_MOST_ACROSS]
        rows = rows[rows["down"].isin(lines)]
        groups = rates(rows[rows["across"].isin(heads)], ["down", "across"])
        if len(heads) > 1 and across != CRITERION:  # different questions have no common rate
            groups += rates(rows.assign(across=_ALL), ["down", "across"])
            heads.append(_ALL)
        found = {(rate["by"]["down"], rate["by"]["across"]): rate for rate in groups}

        def cell(line: str, head: str) -> Shown:
            if not (rate := found.get((line, head))):
                return self._cell(Cell(MISSING), [])
            shown, fixed = figure(rate), rate["correction"]
            note = " · ".join(filter(None, (shown.note, rate["n"] and count_of(rate))))
            link = wanted | {down: [line]} | ({across: [head]} if head else {})
            return self._cell(shown, [note, fixed and f"corrected: {figure(fixed)}"], link)

        many_tries = set(rows["down"][rows["best_of"]]) if down == "method" else set()
        grid = {line: [cell(line, head) for head in heads] for line in lines}
        shown = _grid(title, down, [head or "all" for head in heads], grid, remark.strip())
        for line in shown["rows"]:
            line["remark"] = "best of many tries" * (line["name"] in many_tries)
        return shown

    def _confusions(self, columns: pd.DataFrame) -> Iterator[Shown]:
        subject = self._subject
        remark = "Labelled rows are not an even sample, so these give no rate."
        for criterion, part in columns[columns["confusion"] != NONE].groupby(CRITERION, sort=False):
            words, counts = answers(criterion), part["confusion"].value_counts()
            lines: dict[str, list[Shown]] = {}
            for said, truth in ((1, 1), (1, 0), (0, 1), (0, 0)):
                count = counts.get(kind := CONFUSION[2 * said + truth], 0)
                cell = Cell(f"{count:,}", heat=0.2 if count and said != truth else 0)
                link = {CRITERION: [criterion], "confusion": [kind]}
                line = lines.setdefault(f"Judge: {words[said].lower()}", [])
                line.append(self._cell(cell, [kind + "s" * int(count != 1)], link))
            scope = f", on {criterion}" * (len(subject.criteria) > 1)
            title = f"{subject.judge if subject.agreement else 'The judge'} against the labels"
            heads = [f"Label: {word.lower()}" for word in reversed(words)]
            yield _grid(title + scope, "", heads, lines, "" if subject.agreement else remark)

    def _labellers(self, outcomes: pd.DataFrame) -> Iterator[Shown]:
        """An agreement's raters count among them."""
        subject = self._subject
        raters = [name for name in subject.cells if subject.agreement and names.is_rater(name)]
        rows = {
            index: dict(row.dropna())
            for index, row in subject.cells[raters].dropna(how="all").iterrows()
        }
        for index, given in self._labelling.by_index().items():
            rows[index] = rows.get(index, {}) | given.sampled
        lines = {}
        for name in sorted(set().union(*rows.values())):
            own = {
                index: float(row[name] >= THRESHOLD) for index, row in rows.items() if name in row
            }
            judged = outcomes.loc[sorted(own)].assign(label=pd.Series(own))
            shared, agreed = _among_people(rows, name)
            found = _with_rows(agreement_of(judged), len(own)), _with_rows(agreed, shared)
            lines[name] = [self._cell(cell, [cell.note]) for cell in found]
        if lines:
            heads = ["With the judge", "With other labellers"]
            yield _grid("Each labeller's agreement", "labeller", heads, lines)


def _among_people(rows: ByPerson, name: str | None = None) -> tuple[int, Estimate]:
    """The number of rows that two people labelled, one of them `name`, and how often they agree.

    The pairs of labels on one row are not independent.
    """
    pairs = [
        (index, (row[one] >= THRESHOLD) == (row[other] >= THRESHOLD))
        for index, row in rows.items()
        for one, other in combinations(row, 2)
        if name in (None, one, other)
    ]
    indices, same = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
    return len(set(indices.tolist())), share(same, indices).estimate


def _with_rows(found: Estimate, count: int, note: str = "{} · {}") -> Cell:
    shown = rate_cell(found)
    return Cell(shown.text, note.format(shown.note, counted(count, "row")) if count else "")


def _grid(
    title: str, down: str, heads: list[str], lines: Mapping[str, list[Shown]], remark: str = ""
) -> Shown:
    rows = [{"name": name, "cells": cells} for name, cells in lines.items()]
    return {"title": title, "down": down, "columns": heads, "rows": rows, "remark": remark}
