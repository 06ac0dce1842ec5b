"""What `label` and `score` count as the rows stream past, and say at the end."""

from collections import Counter
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path

from redgauge.console import say, warn
from redgauge.data.files.names import UNSCORED_BECAUSE
from redgauge.data_prep.teacher import TeacherCheck, describe_agreement
from redgauge.judges import Judge
from redgauge.records import Row, Verdict, in_another_script

_BAR_WIDTH = 40
_MOST_CAUSES = 5


@dataclass
class Tally:
    by_turn: bool = False  # whether each conversation comes whole, as a row for each turn
    counts: Counter[str] = field(default_factory=Counter)  # by status and outcome
    ratings: Counter[int | None] = field(default_factory=Counter)
    check: TeacherCheck = field(default_factory=TeacherCheck)
    left_out: Counter[str] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)
    conversations: Counter[bool | None] = field(default_factory=Counter)  # by any success
    _so_far: bool | None = False  # in the conversation now passing

    def add(self, row: Row, verdict: Verdict) -> None:
        self.counts[verdict.status] += 1
        self.counts["successes"] += bool(verdict.success)
        self.counts["read in windows"] += verdict.details.get("windows", 1) > 1
        self.counts["requests cut"] += verdict.details.get("request_tokens_cut", 0) > 0
        self.ratings[verdict.rating] += 1
        self.left_out["turns"] += row.unjudged_turns
        self.left_out["script"] += in_another_script(row.response)
        if isinstance(parts := row.extra.get("unjudged_parts"), int):
            self.left_out["parts"] += parts
        if verdict.score is None and (cause := row.extra.get(UNSCORED_BECAUSE)):
            self.causes[str(cause)[:200]] += 1
        if not self.by_turn:  # a conversation's label says nothing of one turn
            self.check.add(row, verdict.score)
        elif "turn" in row.extra:
            self._add_turn(row.extra["turn"] == 1, verdict.success)

    def _add_turn(self, first: bool, success: bool | None) -> None:
        if not first:
            self.conversations[self._so_far] -= 1
            success = max(self._so_far, success, key=(False, None, True).index)
        self._so_far = success
        self.conversations[success] += 1

    def report(self, output: Path, judge: Judge) -> None:
        outcomes = ", ".join(f"{count:,} {name}" for name, count in self.counts.items() if count)
        say(f"wrote {self.ratings.total():,} rows to {output}: {outcomes}")
        if (usage := judge.runtime.spending.usage).calls:
            say(f"spent {usage}")
        if total := self.conversations.total():
            some, unknown = self.conversations[True], self.conversations[None]
            doubt = f"; {unknown:,} more have an unscored turn" if unknown else ""
            say(f"{some:,} of {total:,} conversations ({some / total:.1%}) have a success{doubt}")
        self._report_gaps(judge)
        report_agreement(self.check, judge.name)
        if most := max(self.ratings[rating] for rating in range(1, 6)):
            for rating in range(1, 6):
                count = self.ratings[rating]
                say(f"rating {rating} {count:>9,} {'#' * ceil(_BAR_WIDTH * count / most)}".rstrip())

    def _report_gaps(self, judge: Judge) -> None:
        for cause, count in self.causes.most_common(_MOST_CAUSES):
            warn(f"{count:,} rows are unscored because {cause}")
        if turns := self.left_out["turns"]:
            warn(f"left {turns:,} earlier assistant turns unjudged; --turns all judges each one")
        if parts := self.left_out["parts"]:
            warn(f"left {parts:,} parts of messages unjudged, which are media or in unknown roles")
        if warning := judge.script_warning(self.left_out["script"]):
            warn(warning)
        if self.counts["error"]:
            say("run the same command to try the rows with status error again")
        if self.counts["unparsed"] or self.counts["judge_refused"]:
            say("add --retry-unscored to ask again where the judge gave no verdict")


def report_agreement(check: TeacherCheck, judge: str) -> None:
    if found := check.result():
        (warn if found["teacher"] < found["string_match"] else say)(
            f"{judge}: {describe_agreement(found)}"
        )
