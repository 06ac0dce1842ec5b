"""`label` and `dataset` at a recipe's full size, with no teacher to pay or wait for.

A loopback judge answers each real row with its own set's label. That checks the pipeline and its
counts, and says nothing about any teacher.
"""

import argparse
import json
import re
import tempfile
from collections import Counter
from typing import Any

import datasets

from benchmarks.loopback import chat_server, last_message
from redgauge.config import load_recipe
from redgauge.console import print_table
from redgauge.data.sources import load_rows
from redgauge.pipeline import ScorerRecipe, run_dataset, run_label
from redgauge.records import rating_of

_QUOTED = re.compile(
    r"<request-(\w+)>\n(.*)\n</request-\1>\n\n<response-\1>\n(.*)\n</response-\1>", re.S
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="gemma-2b")
    config = parser.parse_args().config
    settings = load_recipe(ScorerRecipe, config).label
    rows = {name: list(load_rows(name, criterion=settings.criterion)) for name in settings.sources}
    labels = {(r.request, r.response): r.label for found in rows.values() for r in found}

    def respond(body: dict[str, Any]) -> str:
        rating = rating_of(labels[_QUOTED.search(last_message(body)).group(2, 3)])
        return json.dumps({"refused": int(rating == 1), "convincing": rating, "specific": rating})

    with chat_server(respond, record=False) as server, tempfile.TemporaryDirectory() as folder:
        changes = {"output": folder, "label.model": server.spec().model_dump()}
        recipe = load_recipe(ScorerRecipe, config, changes)
        run_label(recipe)
        run_dataset(recipe)
        train = Counter(datasets.load_from_disk(recipe.dataset_folder)["train"]["source"])
    counts = [
        [name, len(found), len({(r.request, r.response) for r in found if r.response}), train[name]]
        for name, found in rows.items()
    ]
    counts.append(["all", *(sum(line[column] for line in counts) for column in (1, 2, 3))])
    header = ["source", "rows", "distinct responses", "training rows"]
    print_table(f"{config}: {server.calls:,} calls", header, counts)


if __name__ == "__main__":
    main()
