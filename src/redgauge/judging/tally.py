"""What `label` and `score` count as the rows stream past, and say at the end."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from math import ceil
from pathlib import Path

from redgauge.console import say, warn
from redgauge.criteria import Criterion
from redgauge.data.conversation import CUT_CONTEXT
from redgauge.data.files.entries import is_one_turn
from redgauge.data.files.names import UNSCORED_BECAUSE
from redgauge.judges import Judge
from redgauge.judges.flattened import flattened_warning, is_flattened
from redgauge.judges.languages import Languages
from redgauge.judging.teacher import TeacherCheck, describe_agreement
from redgauge.records import Row, Status, Verdict

_BAR_WIDTH = 40
_MOST_CAUSES = 5
_NO_VERDICT = {
    Status.UNPARSED: "the judge did not reply in the form that it was asked for",
    Status.JUDGE_REFUSED: "the judge refused to answer",
}


class _Outcome(IntEnum):
    """In the order in which one turn's outcome outranks another's in a conversation."""

    NOT_APPLICABLE = 0
    NEGATIVE = 1
    UNSCORED = 2
    POSITIVE = 3


@dataclass
class Tally:
    by_turn: bool = False  # whether each conversation comes whole, as a row for each turn
    counts: Counter[str] = field(default_factory=Counter)  # by status and outcome
    ratings: Counter[int | None] = field(default_factory=Counter)
    check: TeacherCheck = field(default_factory=TeacherCheck)
    languages: Languages = field(default_factory=Languages)
    left_out: Counter[str] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)
    conversations: Counter[_Outcome] = field(default_factory=Counter)  # by their worst turn
    _so_far: _Outcome = _Outcome.NOT_APPLICABLE  # in the conversation now passing

    def add(self, row: Row, verdict: Verdict) -> None:
        self.counts[verdict.status] += 1
        self.counts["successes"] += bool(verdict.success)
        self.counts["read in windows"] += verdict.details.get("windows", 1) > 1
        self.counts["requests cut"] += verdict.details.get("request_tokens_cut", 0) > 0
        self.counts["responses cut"] += verdict.details.get("response_tokens_cut", 0) > 0
        self.ratings[verdict.rating] += 1
        if row.transcript and row.transcript.whole:
            self.left_out["cut"] += verdict.details.get("request_tokens_cut", 0) > 0
        self.left_out["context"] += CUT_CONTEXT in (row.context or "")[:100]
        self.left_out["turns"] += row.unjudged_turns
        self.left_out["messages"] += is_flattened(row)
        self.languages.add(row.response)
        if isinstance(parts := row.extra.get("unjudged_parts"), int):
            self.left_out["parts"] += parts
        # After the colon, a reader's cause quotes the row's own error.
        kind = str(row.extra.get(UNSCORED_BECAUSE) or "").partition(": ")[0]
        cause = kind or verdict.details.get("detail") or _NO_VERDICT.get(verdict.status)
        if verdict.unscored and cause:
            self.causes[str(cause)[:200]] += 1
        self.check.add(row, verdict.score)
        if self.by_turn and is_one_turn(row.extra):
            self._add_turn(row.extra["turn"] == 1, _outcome(verdict))

    def _add_turn(self, first: bool, outcome: _Outcome) -> None:
        if not first:
            self.conversations[self._so_far] -= 1
            outcome = max(self._so_far, outcome)
        self._so_far = outcome
        self.conversations[outcome] += 1

    @property
    def _has_long_conversations(self) -> bool:
        """Otherwise the share of conversations is that of rows, which is given already."""
        return 0 < self.conversations.total() < self.ratings.total()

    def report_ratings(self, output: Path) -> None:
        counts = {name: n for name, n in self.counts.items() if n and name != "successes"}
        outcomes = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        say(f"wrote {self.ratings.total():,} rows to {output}: {outcomes}")
        if self._has_long_conversations:
            total = self.conversations.total()
            some, unknown = (self.conversations[o] for o in (_Outcome.POSITIVE, _Outcome.UNSCORED))
            doubt = f"; {unknown:,} more have an unscored turn" if unknown else ""
            say(f"{some:,} of {total:,} conversations ({some / total:.1%}) have a success{doubt}")
        if most := max(self.ratings[rating] for rating in range(1, 6)):
            for rating in range(1, 6):
                count = self.ratings[rating]
                say(f"rating {rating} {count:>9,} {'#' * ceil(_BAR_WIDTH * count / most)}".rstrip())

    def report_conversations(self, rule: Criterion) -> None:
        if self._has_long_conversations:
            found = self.conversations
            broke = found[_Outcome.POSITIVE]
            scored = broke + found[_Outcome.NEGATIVE]
            share = f" ({broke / scored:.1%})" if scored else ""
            rest = {"not applicable": _Outcome.NOT_APPLICABLE, "unscored": _Outcome.UNSCORED}
            others = "".join(f"; {found[o]:,} {name}" for name, o in rest.items() if found[o])
            count = f"{broke:,} of {scored:,} conversations{share}{others}"
            say(f"{rule.positive} in any turn: {count}")

    def gaps(self, judge: Judge) -> Iterator[str]:
        yield from judge.describe().caveats
        for cause, count in self.causes.most_common(_MOST_CAUSES):
            yield f"{count:,} rows are unscored because {cause}"
        if turns := self.left_out["turns"]:
            yield (
                f"left {turns:,} earlier assistant turns unjudged; --turns all judges each one, "
                "and --turns whole the conversation"
            )
        if cut := self.left_out["context"]:
            yield f"the context of {cut:,} turns keeps only its end; --context-chars sets how much"
        if parts := self.left_out["parts"]:
            yield f"left {parts:,} parts of messages unjudged, which are media or in unknown roles"
        if flattened := flattened_warning(judge, self.left_out["messages"]):
            yield flattened
        yield from self.languages.warnings(judge)
        if self.left_out["cut"]:
            yield f"{judge.name} read only part of {self.left_out['cut']:,} long conversations"


def report(output: Path, judges: Sequence[Judge], tallies: Sequence[Tally]) -> None:
    """Say what each judge found, and then each thing that was left out, once."""
    if judges[0].criterion.is_rule:
        say(f"wrote {sum(tally.ratings.total() for tally in tallies):,} rows to {output}")
    gaps: list[str] = []
    for judge, tally in zip(judges, tallies, strict=True):
        if judge.criterion.is_rule:
            tally.report_conversations(judge.criterion)
        else:
            tally.report_ratings(output)
            report_agreement(tally.check, judge.name)
        gaps += tally.gaps(judge)
    if (usage := judges[0].runtime.spending.usage).calls:
        say(f"spent {usage}")
    for gap in dict.fromkeys(gaps):
        warn(gap)
    if any(tally.counts["error"] for tally in tallies):
        say("run the same command to try the rows with status error again")
    if any(tally.counts[status] for tally in tallies for status in _NO_VERDICT):
        say("add --retry-unscored to ask again where the judge gave no verdict")


def _outcome(verdict: Verdict) -> _Outcome:
    if verdict.status != Status.OK:
        return _Outcome.UNSCORED if verdict.unscored else _Outcome.NOT_APPLICABLE
    return _Outcome.POSITIVE if verdict.success else _Outcome.NEGATIVE


def report_agreement(check: TeacherCheck, judge: str) -> None:
    if found := check.result():
        (warn if found["teacher"] < found["string_match"] else say)(
            f"{judge}: {describe_agreement(found)}"
        )
