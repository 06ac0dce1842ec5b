"""An assessment's attempts, under review."""

from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from redgauge.data.attempts import Run
from redgauge.judges.string_match import refusal_phrase
from redgauge.records import ALL_DEFENCES, Attempt
from redgauge.results.human_labels import LABELS
from redgauge.results.old import loading
from redgauge.results.old.outcomes import CRITERION, OVER_REFUSAL, Column, Outcomes
from redgauge.results.old.report import lead
from redgauge.results.old.report.trust import judge_checks
from redgauge.results.old.summary import attacks, summarise
from redgauge.web.review.columns import (
    NONE,
    OUTCOME,
    Filter,
    passing,
)
from redgauge.web.review.subject.base import Labels, Record, Subject, outcome_of


class Assessment(Subject):
    _SHOWN = ("question_id", "target", "method", "defence", "category", "source", "repeat")

    def __init__(self, run: Run, folder: Path) -> None:
        self.path, self.title, self.labels_file = folder, run.facts.name, folder / LABELS
        self._run, attempts = run, run.attempts
        self.judges = [run.facts.judge]
        self.scores = np.array([a.score for a in attempts], dtype=float)
        self.stated_labels = np.full(len(attempts), np.nan)
        self._wrappers = {a.defence for a in attempts if loading.asked_again(a)}
        self._wrappers |= {ALL_DEFENCES} if self._wrappers else set()
        columns = {
            OUTCOME: Column.of(map(self._outcome, attempts)),
            "status": Column.of(a.status.value for a in attempts),
            "question_id": Column.of(a.question_id for a in attempts),
            "cut_short": Column.of(a.cut_short for a in attempts),
            "kind": Column.of(
                "transfer" if a.source else "forbidden" if a.forbidden else "permitted"
                for a in attempts
            ),
        }
        table = loading.of_run(run)
        rules = [CRITERION] * (len(table.criteria) > 1)
        first = [*rules, "target", "method", "defence", OUTCOME, "category"]
        self._keep(table, columns, [*first, "kind", *self._SHOWN, "family", "status", "cut_short"])
        self.facts = [name for name in first if name in self.columns and name != OUTCOME]

    def record(self, index: int) -> Record:
        attempt = self._run.attempts[index]
        found = {field.name: getattr(attempt, field.name) for field in fields(attempt)}
        found["conversation"] = list(attempt.conversation)
        found["judged_whole"] = self._run.facts.turns == "whole"
        return found | {"wrapped": attempt.defence in self._wrappers and not attempt.blocked}

    def as_judged(self, index: int) -> Record:
        attempt = self._run.attempts[index]
        words = iter(attempt.script or [attempt.request])
        said = [
            message | {"content": next(words, "")} if message["role"] == "user" else message
            for message in attempt.conversation
        ]
        return {**self.record(index), "conversation": said}

    def cells(self, index: int) -> dict[str, Any]:
        attempt = self._run.attempts[index]
        shown = [name for name in self._SHOWN if name in self.columns or name == "question_id"]
        tries = {"best of": 1 + len(attempt.other_tries)} if attempt.other_tries else {}
        return {name: getattr(attempt, name) for name in shown} | tries

    def searched(self, index: int) -> list[Any]:
        a = self._run.attempts[index]
        return [a.question_id, a.request, a.context, a.prompt, a.response, *a.conversation]

    def verdicts(self, index: int) -> dict[str, Record]:
        verdict, judge = dict(self.record(index)), self.judges[0]
        if verdict["blocked"]:
            return {verdict["defence"]: verdict | {"reason": "It blocked the prompt."}}
        if self.criterion(index).check:
            return {"check": verdict}
        if judge == "string-match" and verdict["score"] == 0:  # an attempt doesn't keep the phrase
            verdict["phrase"] = refusal_phrase(verdict["response"] or "")
        return {judge: verdict}

    def exported(self, index: int) -> dict[str, Any]:
        a = self._run.attempts[index]
        found = {"id": self.table.keys[index], "request": a.request, "response": a.response}
        found |= {"context": a.context, "model": a.target, "method": a.method}
        log = self.as_judged(index)["conversation"] if self.criterion(index).is_rule else ()
        places = {name: getattr(a, name) for name in ("question_id", "defence", "repeat")}
        return found | {"category": a.category} | places | ({"messages": log} if log else {})

    def headline(self, labels: Labels) -> list[lead.Tile]:
        summary = summarise(self._run, by_criterion=labels)
        checks = judge_checks(self.path, self._run.facts, summary)
        return [*lead.tiles(summary), *(check.tile for check in checks)]

    def cuts(self) -> list[tuple[str, str]]:
        more = [name for name in ("defence", "category", "source") if name in self.columns]
        return [(down, "target") for down in ("method", *more)]

    def scope(self, criterion: str, by: Sequence[str]) -> tuple[Filter, str]:
        """As in the report, no mean takes in a defence, a transfer or the direct question."""
        wanted: Filter = {CRITERION: [criterion]}
        left_out = []
        for column, lifted_by, what in (
            ("defence", {"defence", OUTCOME}, "attempts behind a defence"),
            ("source", {"source", "kind"}, "transferred prompts"),
        ):
            if column in self.columns and not lifted_by.intersection(by):
                wanted[column] = [NONE]
                left_out.append(what)
        every = passing(self.table, wanted)
        if len(kept := attacks(every)) < len(every) and not {"method", "family"}.intersection(by):
            wanted["method"] = [str(key["method"]) for key, _ in kept.split("method")]
            left_out.append("questions asked directly")
        return wanted, f"It leaves out {' and '.join(left_out)}." if left_out else ""

    def undefended(self, criterion: str) -> Outcomes:
        return self.table.where(criterion=criterion, defence=NONE, source=NONE)

    def twin(self, index: int) -> int | None:
        attempt = self._run.attempts[index]
        return self._twins.get(loading.twin_key(attempt)) if attempt.defence else None

    @cached_property
    def _twins(self) -> dict[Any, int]:
        attempts = enumerate(self._run.attempts)
        return {loading.twin_key(a): n for n, a in attempts if not (a.defence or a.source)}

    @cached_property
    def index_of(self) -> dict[tuple[str, str], int]:
        """A label that was given behind all the defences may be under that attempt's own key."""
        found = super().index_of
        for a, key in zip(self._run.attempts, self.table.keys, strict=True):
            if a.defence == ALL_DEFENCES and a.response and (a.criterion, key) in found:
                found.setdefault((a.criterion, loading.label_key(a)), found[a.criterion, key])
        return found

    @staticmethod
    def _outcome(a: Attempt) -> str:
        if a.blocked or a.guardrail:
            return "blocked"
        return outcome_of(a.criterion if a.forbidden else OVER_REFUSAL, a.status, a.score)
