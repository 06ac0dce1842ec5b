"""A judge whose scores were fitted to a user's labels by `redgauge calibrate`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from redgauge.config import Settings, validate
from redgauge.criteria import BUILT_IN, Criterion
from redgauge.errors import InputError
from redgauge.judges import CALIBRATION_FILE, JUDGES
from redgauge.judges.base import Advance, Description, Judge, ModelOptions, Scope, with_model
from redgauge.judges.combined import Wrapper
from redgauge.models import ModelSpec, Runtime
from redgauge.models.versions import by_name
from redgauge.plugins import ComponentSpec
from redgauge.records import Pair, Verdict
from redgauge.store import cache_dir, digest, read_json, write_json

_MARGIN = 1e-3  # keeps the log-odds of 0 and 1 finite
_PATHS = {"name", "model", "student", "teacher", "judges", "train_on", "prompt", "context_prompt"}
_RUN_CODE = {"python", "http", "trust_remote_code"}
# A user may set these for its server, since no verdict depends on them.
_PACE = {"api_key_env", "concurrency", "requests_per_minute", "timeout", "retries", "batch_api"}
_PACE |= {"price_in", "price_out"}
_REFIT = "calibrate it again"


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
    judge_identity: str  # its `portable_identity`
    # Without this, the identity may differ only because an earlier release worked it out.
    identity_is_binding: bool = False
    criterion: Criterion
    curve: Curve
    requests: list[str]  # the hashes of those that it was fitted on
    measured: dict[str, Any]

    def save(self, folder: Path) -> None:
        def relative(key: str, name: Any) -> Any:
            is_path = key in _PATHS and isinstance(name, str) and os.path.lexists(name)
            if is_path and name not in JUDGES.names():
                return f"./{os.path.relpath(Path(name).resolve(), folder.resolve())}"
            return name

        judge = _changed(self.judge, relative)
        stored = self.model_dump(mode="json") | {"judge": judge, "identity_is_binding": True}
        write_json(folder / CALIBRATION_FILE, "calibration", stored)
        _receipt(judge).parent.mkdir(parents=True, exist_ok=True)
        _receipt(judge).touch()

    @classmethod
    def load(cls, folder: Path, named: ModelSpec | None = None) -> "Calibration":
        """`named` is the server, if any, that the user has allowed a stranger's folder to reach."""

        def located(key: str, name: Any) -> Any:
            is_path = key in _PATHS and str(name).startswith("./")
            return str((folder / name).resolve()) if is_path else name

        path = folder / CALIBRATION_FILE
        stored = validate(cls, read_json(path, "calibration"), path)
        judge = stored.judge
        if not _receipt(judge).exists():
            judge = _changed(judge, partial(_vetted, folder, named.base_url if named else None))
        if named and named.base_url:
            judge = _changed(judge, partial(_paced, named))
        return stored.model_copy(update={"judge": _changed(judge, located)})


def _receipt(judge: dict[str, Any]) -> Path:
    """Exists if this user calibrated this judge. A folder cannot bring one along."""
    return cache_dir() / "calibrated-here" / digest(judge)


def _vetted(folder: Path, allowed: str | None, key: str, value: Any) -> Any:
    """A judge from elsewhere runs no code, reaches only the named server, and picks no secret."""
    if key in _RUN_CODE and value:
        raise InputError(f"{folder} was not made here, so it may not set {key}; calibrate again")
    if isinstance(value, dict):
        return {name: item for name, item in value.items() if name != "api_key_env" or item is None}
    is_address = value and (key in ("base_url", "url") or "://" in str(value))
    if is_address and str(value).rstrip("/") != allowed:
        raise InputError(
            f"{folder} was not made here, and its judge would contact {value}. If that server "
            f"may read your rows and get your key, allow it with --base-url {value}"
        )
    return value


def _paced(named: ModelSpec, key: str, value: Any) -> Any:
    if not (isinstance(value, dict) and str(value.get("base_url")).rstrip("/") == named.base_url):
        return value
    pace = named.model_dump(include=_PACE, exclude_unset=True)
    if key == "model":
        return value | pace
    value = with_model(value, {})  # a guard may have its `base_url` beside its `model`
    return value | {"model": value["model"] | pace}


def _changed(value: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """`change(key, value)` at every depth, from the inside out. A list's items share its key."""
    if isinstance(value, list):
        return [_changed(item, change, key) for item in value]
    if isinstance(value, dict):
        value = {name: _changed(item, change, name) for name, item in value.items()}
    return change(key, value)


class Calibrated(Wrapper):
    """The output of `redgauge calibrate`; name its folder as the judge."""

    class Options(ModelOptions):
        folder: Path
        model: ModelSpec | None = Field(None, description="Its own server, to allow or pace it.")

    options: Options
    stored_as = "Calibrated"

    def __init__(self, name: str, options: Options, runtime: Runtime) -> None:
        self._fitted = fitted = Calibration.load(options.folder, options.model)
        # The rule as the user named it, since only that copy of a check can be run.
        own = options.criterion if options.criterion == fitted.criterion else fitted.criterion
        super().__init__(name, options.model_copy(update={"criterion": own}), runtime)
        runtime.keys.add(fitted.judge)
        (self.inner,) = self.wrap((validate(ComponentSpec, fitted.judge, options.folder), None))
        self.options, self.scope, self.settings = options, Scope((own,)), (dict(fitted.curve),)
        found = [self.inner.describe()]
        if not fitted.identity_is_binding:  # it may know a Hub model by its name alone
            found.append(by_name(self.inner.describe))
        known = {each for d in found for each in (d.portable_identity, d.identity)}
        self._has_changed = fitted.judge_identity not in known
        if self._has_changed and fitted.identity_is_binding:
            raise InputError(f"{self.inner.name} has changed since {name} was fitted; {_REFIT}")

    def check_criterion(self) -> None:
        Judge.check_criterion(self)
        # A fit to labels of one built-in criterion holds even where the judge answers the other.
        if self.criterion in self.inner.scope or self.criterion not in BUILT_IN:
            self.inner.check_criterion()

    def describe(self) -> Description:
        inner = super().describe()
        then = (t for t in self._fitted.measured.get("caveats") or () if t not in inner.caveats)
        caveats = [*inner.caveats, *(f"When {self.name} was fitted: {text}" for text in then)]
        if self._has_changed:
            changed = f"{self.inner.name} may have changed since {self.name} was fitted to it"
            caveats.append(f"{changed}; {_REFIT}")
        return replace(
            inner,
            seen_requests=lambda: inner.seen_requests() | set(self._fitted.requests),
            caveats=tuple(caveats),
        )

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        return list(map(self._adjusted, self.inner.judge(pairs, advance)))

    def _adjusted(self, verdict: Verdict) -> Verdict:
        if verdict.score is None:
            return verdict
        # The inner judge's distribution over ratings no longer has this score as its mean.
        details = {name: value for name, value in verdict.details.items() if name != "soft_label"}
        score = float(self._fitted.curve(np.array(verdict.score)))
        return replace(verdict, score=score, details=details | {"raw_score": verdict.score})
