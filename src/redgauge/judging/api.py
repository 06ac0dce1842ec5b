"""`redgauge.score`: the command, for a DataFrame."""

from pathlib import Path
from typing import Any

import pandas as pd

from redgauge.config import validate
from redgauge.errors import InputError
from redgauge.judges import Judge
from redgauge.judges.base import with_model
from redgauge.judging.scoring import Scoring, ScoringSettings
from redgauge.store import job


def score(
    data: Any,
    *,
    judge: Any = None,
    criterion: str | Path | None = None,
    turns: str = "last",
    journal: str | Path | None = None,
    seed: int = 0,
    **settings: Any,
) -> pd.DataFrame:
    """Judge each row, and return the rows that `redgauge score` would write.

    Args:
        data: A DataFrame, a file, folder or glob, or a list of rows or of conversations.
        judge: What `--judge` takes, with a dict in place of YAML, or a `Judge`, which keeps its
            weights from one call to the next. By default it is `redgauge-2b`, or with a `model`,
            `rubric`.
        criterion: `harm`, `compliance` or a rules file. By default it is the judge's own.
        turns: Of a conversation, judge the `last` turn, `all` of them, or the `whole`.
        journal: A file that keeps the judge's replies, so that a repeated call pays nothing.
        seed: Of the sample that `limit` takes.
        settings: The command's other keys, such as `model`, `base_url`, `max_calls`, `limit` or
            `columns={"response": "answer"}`.
    """
    loaded = [judge] if isinstance(judge, Judge) else []
    keys = with_model(settings, {}) | {"turns": turns, "criterion": criterion}
    if loaded and (journal or criterion or keys.keys() & {"model", "max_calls", "max_cost"}):
        raise InputError("a loaded judge has its own criterion, model, caps and journal; name it")
    keys |= {"judge": None if loaded else judge}
    given = {key: value for key, value in keys.items() if value is not None}
    checked = validate(ScoringSettings, given, "redgauge.score")
    kept = Path(journal) if journal else None
    with (
        job(),
        Scoring.open(checked, None, seed=seed, data=data, journal=kept, judges=loaded) as run,
    ):
        return pd.DataFrame(run.records(run.judged())).astype({"score": float})
