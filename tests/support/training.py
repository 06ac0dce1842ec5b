"""A tiny scorer's recipe, and what tests read from its run."""

import json
from pathlib import Path

from redgauge import load_judge
from tests.support import jsonl

ROWS = jsonl.soup_rows(40)
REQUESTS, RESPONSES = ([row[key] for row in ROWS[:7]] for key in ("request", "response"))
SHORT = {"template": "{request}\n{response}\n{question}\n", "harm": "H", "compliance": "C"}


def recipe(model, name="s", rows=ROWS, **train):
    source = {"name": jsonl.write("rows.jsonl", rows), "labelled_by": "the cooks"}
    settings = {
        "model": model,
        "wording": SHORT,
        "learning_rate": 0.01,
        "batch_size": 4,
        "max_steps": 4,
        "checkpoint_every": 2,
    }
    return jsonl.config(
        f"{name}.yaml",
        dataset={"sources": [source]},
        train=settings | train,
        eval={"sets": [jsonl.write("held.jsonl", jsonl.soup_rows(64)[40:])]},
    )


def train(cli, *arguments, **settings):
    return json.loads(cli("train", "scorer", "--config", recipe(*arguments, **settings)).out)


def scores(folder, **options):
    return [verdict.score for verdict in load_judge(folder, **options).score(REQUESTS, RESPONSES)]


def adapter(folder):
    from safetensors.torch import load_file

    return load_file(Path(folder, "adapter_model.safetensors"))
