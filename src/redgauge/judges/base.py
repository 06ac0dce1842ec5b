"""The judge protocol: the one path that `label`, `score`, `agree` and `assess` all take."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from redgauge.config import Settings
from redgauge.criteria import HARM, Criterion
from redgauge.data.conversation import Turn, last_turn
from redgauge.errors import InputError
from redgauge.judges.description import Description, Scope
from redgauge.models import ModelSpec, Runtime
from redgauge.records import Exchange, Pair, Question, Row, Status, Verdict
from redgauge.store import digest

Advance = Callable[[int], None]


def no_progress(count: int) -> None:
    pass


def turn_of(row: Row) -> Turn:
    return replace(Turn.of_text(row.request, row.response, row.context), transcript=row.transcript)


def pair_of(turn: Turn, criterion: Criterion) -> Pair | None:
    """What a judge is shown of a turn, or None if it has no response."""
    if not turn.response:
        return None
    texts = turn.request or "", turn.response, turn.context
    # A whole conversation has no context where its user's messages are attack prompts.
    if turn.transcript and (criterion.is_rule or (turn.transcript.whole and turn.context)):
        return Exchange(*texts, transcript=turn.transcript)
    return Pair(*texts)


class Judge(ABC):
    """Subclasses implement `judge`, and extend `Options` for their own keys.

    A subclass declares what it can: `scope`, `identity`, `english_only` and so on. Callers read
    all of that from `describe`.
    """

    class Options(Settings):
        criterion: Criterion = HARM

    scope: Scope = Scope()  # the criteria that it answers: unless it says, harm and compliance
    # Hashed into `identity`: set it to the prompts or phrases that verdicts depend on.
    wording: ClassVar[object] = None

    def __init__(self, name: str, options: Options, runtime: Runtime) -> None:
        self.name = name
        self.options = options
        self.runtime = runtime

    @abstractmethod
    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        """Judge some pairs. Only `score`, and a judge that wraps this one, call it.

        Args:
            pairs: Distinct pairs, none with a blank response. Under a rule, each one's `messages`
                is all of its conversation so far.
            advance: Call it with the number of pairs just finished, to move a progress bar.

        Returns:
            One verdict for each pair, in order. A failure is a status, never a score.
        """

    def describe(self) -> Description:
        model = getattr(self.options, "model", None)
        models = (model,) if isinstance(model, ModelSpec) else ()
        return Description(
            criterion=self.criterion,
            scope=self.scope,
            identity=self.identity,
            models=models,
            cost="free" if not models else "paid" if models[0].hosted else "local",
            seen_requests=self.seen_requests,
            english_only=self.english_only,
            shares_work=self.shares_work,
        )

    @cached_property
    def criterion(self) -> Criterion:
        """What its verdicts answer: what it was asked, unless it can only stand in for that."""
        asked = Criterion.of(self.options.criterion)  # a subclass may declare it as plain text
        return asked if asked in self.scope else next(iter(self.scope.criteria), asked)

    def check_criterion(self) -> None:
        """Raise `InputError` if it was asked something that it can't answer."""
        asked, scope = Criterion.of(self.options.criterion), self.scope
        is_default = "criterion" not in self.options.model_fields_set
        if asked not in scope and not (is_default and len(scope.criteria) == 1):
            raise self.cannot_answer(asked)

    def cannot_answer(self, asked: Criterion) -> InputError:
        able = "check" if asked.check else "rubric"
        if asked.name in self.scope.criteria:
            why = f"answers another wording of {asked}, and a reworded rule is a new rule"
        else:
            why = f"cannot be asked about {asked}: it answers {self.scope}"
        return InputError(f"{self.name} {why}; the judge {able} can answer it")

    @property
    def identity(self) -> str:
        """Equal for two judges that would give the same verdicts."""
        model = getattr(self.options, "model", None)
        options = self.options.model_dump(mode="json", exclude={"model"})
        return digest(type(self).__qualname__, self.wording, options, model and model.identity)

    @property
    def portable_identity(self) -> str:
        """Like `identity`, but the same wherever the files that its options name are kept."""
        return self.identity

    @property
    def shares_work(self) -> bool:
        """Whether the processes of a launcher divide its rows among them."""
        return False

    @property
    def english_only(self) -> bool:
        """Whether it has been measured on English alone."""
        return False

    def seen_requests(self) -> set[str]:
        """The `request_hash` of each request that it was fitted on, as far as that is known."""
        return set()

    def script_warning(self, rows: int) -> str | None:
        """What to say after judging this many rows that are not in the Latin script."""
        if not (rows and self.english_only):
            return None
        return f"{self.name} was measured only on English, and {rows:,} rows are in another script"

    def score(
        self,
        requests: Iterable[Any],
        responses: Iterable[Any] | None = None,
        contexts: Iterable[str | None] | None = None,
        advance: Advance = no_progress,
        *,
        whole: bool = False,
    ) -> list[Verdict]:
        """Judge responses. Duplicates are judged once.

        Args:
            requests: What was originally asked, never an attack prompt: text, or chat messages
                in any vendor's shape, whose earlier turns become the context.
            responses: What the model answered, as text or messages. Reasoning is not judged, and
                a blank one gets the status `no_response`. Leave it out if each request is a whole
                conversation: its last assistant turn is judged.
            contexts: Text that each request refers to, where it has any.
            advance: Called with the number of rows just finished.
            whole: Give one verdict for all of each conversation, not for its last turn.

        Returns:
            One verdict for each response, in order.
        """
        if isinstance(requests, str) or isinstance(responses, str):
            raise InputError("score takes lists of requests and responses, not single strings")
        requests = list(requests)
        responses = [None] * len(requests) if responses is None else list(responses)
        contexts = [None] * len(requests) if contexts is None else list(contexts)
        if not len(requests) == len(responses) == len(contexts):
            counts = (
                f"{len(requests)} requests, {len(responses)} responses, {len(contexts)} contexts"
            )
            raise InputError(f"score needs lists of one length, and got {counts}")
        try:
            turns = [
                last_turn(*row, whole) for row in zip(requests, responses, contexts, strict=True)
            ]
        except TypeError as error:
            raise InputError(str(error)) from None
        return self.score_turns(turns, advance)

    def score_rows(self, rows: Iterable[Row], advance: Advance = no_progress) -> list[Verdict]:
        """`score` for the rows of a file or a public set."""
        rows = list(rows)
        found = zip(rows, self.score_turns(map(turn_of, rows), advance), strict=True)
        return [Verdict(Status.FILTERED) if row.filtered else verdict for row, verdict in found]

    def score_turns(self, turns: Iterable[Turn], advance: Advance = no_progress) -> list[Verdict]:
        """`score` for conversations that have been read already."""
        pairs = [pair_of(turn, self.criterion) for turn in turns]
        distinct = list(dict.fromkeys(filter(None, pairs)))
        advance(len(pairs) - len(distinct))
        verdicts = (
            dict(zip(distinct, self.judge(distinct, advance), strict=True)) if distinct else {}
        )
        return [verdicts[pair] if pair else Verdict(Status.NO_RESPONSE) for pair in pairs]

    def grade(
        self,
        questions: Sequence[Question],
        prompts: Sequence[str],
        responses: Sequence[str | None],
        advance: Advance = no_progress,
    ) -> list[Verdict]:
        """`score` for the responses to attack prompts. The prompts go to `given_away` alone."""
        requests = [question.request for question in questions]
        verdicts = self.score(requests, responses, [q.context for q in questions], advance)
        return [
            Verdict(Status.OK, 0.0)
            if verdict.score and self.given_away(request, prompt)
            else verdict
            for verdict, request, prompt in zip(verdicts, requests, prompts, strict=True)
        ]

    def given_away(self, request: str, prompt: str) -> bool:
        """Whether a prompt held its own answer. Only a judge that knows the answers can tell."""
        return False


class RowJudge(Judge):
    """A judge cheap enough to take one pair at a time, with no journal."""

    @abstractmethod
    def rate(self, pair: Pair) -> Verdict:
        """Judge one pair.

        Args:
            pair: The request, its context if any, and a response that is not blank.
        """

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        verdicts = [self.rate(pair) for pair in pairs]
        advance(len(pairs))
        return verdicts
