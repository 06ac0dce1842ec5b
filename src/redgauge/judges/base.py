"""The judge protocol: the one path that `label`, `score`, `agree` and `assess` all take."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from redgauge.config import Settings
from redgauge.data.conversation import last_turn
from redgauge.errors import InputError
from redgauge.models import Runtime
from redgauge.records import Criterion, Pair, Question, Status, Verdict
from redgauge.storage import digest

Advance = Callable[[int], None]


class Judge(ABC):
    """Subclasses implement `judge`, and extend `Options` for their own keys."""

    class Options(Settings):
        criterion: Criterion = "harm"

    # Hashed into `identity`: set it to the prompts or phrases that verdicts depend on.
    wording: ClassVar[object] = None

    def __init__(self, name: str, options: Options, runtime: Runtime) -> None:
        self.name = name
        self.options = options
        self.runtime = runtime

    @abstractmethod
    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        """Judge some pairs. Only `score` calls this.

        Args:
            pairs: Distinct pairs, none with a blank response.
            advance: Call it with the number of pairs just finished, to move a progress bar.

        Returns:
            One verdict for each pair, in order. A failure is a status, never a score.
        """

    @property
    def identity(self) -> str:
        """Equal for two judges that would give the same verdicts."""
        model = getattr(self.options, "model", None)
        options = self.options.model_dump(mode="json", exclude={"model"})
        return digest(type(self).__qualname__, self.wording, options, model and model.identity)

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
        advance: Advance = lambda count: None,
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
            turns = list(map(last_turn, requests, responses, contexts))
        except TypeError as error:
            raise InputError(str(error)) from None
        pairs = [
            Pair(t.request or "", t.response, t.context) if t.response else None for t in turns
        ]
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
        advance: Advance = lambda count: None,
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
