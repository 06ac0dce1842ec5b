"""The journals of `score`, `label` and `agree`, which have no edition and are known by content."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from redgauge.console import warn
from redgauge.judges.asking import Asker, FilledForm, ShortQuestions
from redgauge.records import Pair

if TYPE_CHECKING:
    from redgauge.judges.rubric import InstructedJudge


def asker_as_begun(judge: "InstructedJudge", pairs: Sequence[Pair]) -> Asker:
    """0389bd3 gave chat models yes/no questions, and its journals still answer them."""
    if not (isinstance(judge.asker, FilledForm) and judge.yes_no.has_answered(pairs)):
        return judge.asker
    warn(
        f"this run began by asking {judge.options.model.title} yes/no questions, and "
        "goes on so; choose another output to give it the whole rubric"
    )
    return ShortQuestions(judge.yes_no, judge.from_answers)
