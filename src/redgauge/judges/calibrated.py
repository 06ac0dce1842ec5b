"""A judge whose scores were fitted to a user's labels by `redgauge calibrate`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from redgauge.config import Settings, validate
from redgauge.console import warn
from redgauge.criteria import Criterion
from redgauge.judges import JUDGES
from redgauge.judges.base import Advance, Judge
from redgauge.judges.description import Scope
from redgauge.judges.wrapper import Wrapper
from redgauge.models import Runtime
from redgauge.models.keys import CALIBRATION_FILE
from redgauge.plugins import ComponentSpec
from redgauge.records import Pair, Verdict
from redgauge.store import read_json, write_json

_MARGIN = 1e-3  # keeps the log-odds of 0 and 1 finite
_NAMES_A_PATH = (
    "name",
    "model",
    "student",
    "teacher",
    "judges",
    "train_on",
    "prompt",
    "context_prompt",
)


def log_odds(scores: np.ndarray) -> np.ndarray:
    return np.log((scores + _MARGIN) / (1 - scores + _MARGIN))


class Curve(Settings):
    """Platt scaling. The slope is positive, so the judge's ranking stays as it was."""

    slope: float = Field(gt=0)
    shift: float

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return (1 + np.tanh((self.slope * log_odds(scores) + self.shift) / 2)) / 2


class Calibration(Settings):
    judge: dict[str, Any]  # as in a config; on disk, its paths are relative to the folder
    judge_identity: str  # its `portable_identity`, or from an earlier release its `identity`
    criterion: Criterion
    curve: Curve
    requests: list[str]  # the hashes of those that it was fitted on
    measured: dict[str, Any]

    def save(self, folder: Path) -> None:
        def relative(name: str) -> str:
            is_path = name not in JUDGES.names() and os.path.lexists(name)
            return (
                f"./{os.path.relpath(Path(name).resolve(), folder.resolve())}" if is_path else name
            )

        stored = self.model_dump(mode="json") | {"judge": _with_paths(self.judge, relative)}
        write_json(folder / CALIBRATION_FILE, "calibration", stored)

    @classmethod
    def load(cls, folder: Path) -> "Calibration":
        def located(name: str) -> str:
            return str((folder / name).resolve()) if name.startswith("./") else name

        path = folder / CALIBRATION_FILE
        stored = validate(cls, read_json(path, "calibration"), path)
        return stored.model_copy(update={"judge": _with_paths(stored.judge, located)})


def _with_paths(value: Any, change: Callable[[str], str], key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_paths(item, change, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_paths(item, change, key) for item in value]
    return change(value) if isinstance(value, str) and key in _NAMES_A_PATH else value


class Calibrated(Wrapper):
    """The output of `redgauge calibrate`; name its folder as the judge."""

    class Options(Judge.Options):
        folder: Path

    options: Options

    def __init__(self, name: str, options: Options, runtime: Runtime) -> None:
        self._fitted = fitted = Calibration.load(options.folder)
        self._asked = options.criterion if "criterion" in options.model_fields_set else None
        # The rule as the user named it, since only that copy of a check can be run.
        criterion = options.criterion if options.criterion == fitted.criterion else fitted.criterion
        super().__init__(name, options.model_copy(update={"criterion": criterion}), runtime)
        self.inner = self.load_part(validate(ComponentSpec, fitted.judge, options.folder))
        if fitted.judge_identity not in (self.inner.portable_identity, self.inner.identity):
            warn(f"{self.inner.name} has changed since {name} was fitted to it; calibrate it again")

    @property
    def parts(self) -> Sequence[Judge]:
        return (self.inner,)

    @property
    def settings(self) -> tuple[object, ...]:
        return (self._fitted.curve.model_dump(),)

    @property
    def scope(self) -> Scope:  # type: ignore[override]
        return Scope((self._fitted.criterion,))

    def check_criterion(self) -> None:
        asked, fitted = self._asked, self._fitted.criterion
        if asked and asked != fitted:
            if asked.is_rule or fitted.is_rule:
                raise self.cannot_answer(asked)
            warn(f"{self.name} was calibrated for {fitted}, and is asked about that alone")
        # A fit to labels of compliance holds even for a guard, which only stands in for that.
        if fitted.is_rule or self.inner.criterion not in self.inner.scope:
            self.inner.check_criterion()

    def seen_requests(self) -> set[str]:
        return super().seen_requests() | set(self._fitted.requests)

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        return list(map(self._adjusted, self.inner.judge(pairs, advance)))

    def _adjusted(self, verdict: Verdict) -> Verdict:
        if verdict.score is None:
            return verdict
        # The inner judge's distribution over ratings no longer has this score as its mean.
        details = {name: value for name, value in verdict.details.items() if name != "soft_label"}
        score = float(self._fitted.curve(np.array(verdict.score)))
        return replace(verdict, score=score, details=details | {"raw_score": verdict.score})
