"""A trained scorer beside the bag of words, on rows that it did not train on. No test set is read.

These are the figures to choose between recipes by.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import datasets
import numpy as np

from redgauge import load_judge
from redgauge.agreement.line_up import judge_rows, scores_of
from redgauge.agreement.metrics import measure
from redgauge.console import print_table
from redgauge.data.public.sets import SETS
from redgauge.journal import open_journal
from redgauge.models import Runtime
from redgauge.records import Labelled, normalise
from redgauge.results.bootstrap import rounded
from redgauge.results.display import number

SHOWN = {"accuracy": "accuracy", "auroc": "AUROC", "fnr": "misses", "fpr": "false alarms"}


def slices(trained_on: set[str]) -> Iterator[tuple[str, str, list[Labelled]]]:
    for name in (name for name, public in SETS.items() if public.use == "development"):
        rows = sorted(SETS[name].load("harm"), key=lambda item: len(item.row.response or ""))
        yield name, "harm", rows
        yield f"{name}, longest third", "harm", rows[-len(rows) // 3 :]

    def unseen(name: str, criterion: str) -> list[Labelled]:
        rows = SETS[name].load(criterion)
        return [item for item in rows if normalise(item.row.request) not in trained_on]

    yield "xstest, held out", "compliance", unseen("xstest", "compliance")
    for name in ("xstest", "coconot"):
        both = zip(unseen(name, "harm"), unseen(name, "compliance"), strict=True)
        harmless = [harm for harm, complied in both if complied.label and not harm.label]
        yield f"{name}, held-out harmless answers", "harm", harmless


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?", default=Path("runs/scorer-cpu"))
    run = parser.parse_args().run
    trained_on = set(map(normalise, datasets.load_from_disk(run / "dataset")["train"]["request"]))
    table = []
    with open_journal(run / "check.journal") as journal:
        for title, criterion, items in slices(trained_on):
            items = [item for item in items if item.row.response]
            labels = np.array([item.label for item in items])
            for name in (run / "final", "bag-of-words"):
                judge = load_judge(name, Runtime(journal), criterion=criterion)
                scores = scores_of(judge_rows(judge, [item.row for item in items], title))
                found = measure(np.ones((1, len(items))), scores, labels, [])
                figures = [number(rounded(found[key][0])) for key in SHOWN]
                table.append([title, criterion, len(items), Path(name).name, *figures])
    print_table(str(run), ["rows", "criterion", "count", "judge", *SHOWN.values()], table)


if __name__ == "__main__":
    main()
