"""The judge protocol: the one path that every command, the server and the integrations take."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from redgauge.config import Settings
from redgauge.criteria import BUILT_IN, HARM, Criterion
from redgauge.data.conversation import row_of
from redgauge.data.reasoning import without_reasoning
from redgauge.data.rows import is_one_turn, row_record
from redgauge.errors import InputError
from redgauge.journal import Journal
from redgauge.models import ModelSpec, Runtime
from redgauge.models.spec import BATCH_API_CALLS
from redgauge.models.versions import caveats_of
from redgauge.records import Pair, Question, Row, Status, Verdict
from redgauge.store import digest

Advance = Callable[[int], None]
# What a row costs: next to nothing, time on this machine, or a call to a server.
Expense = Literal["free", "local", "paid"]

MESSAGES_LEFT_OUT = "messages_left_out"  # marks a scored turn whose conversation was too long
CHUNK_ROWS = 4096
# Each turn of a conversation repeats those before it, so a count of rows is no bound on memory.
_CHUNK_CONTEXT_CHARS = 4_000_000


def no_progress(count: int) -> None:
    pass


@dataclass(frozen=True)
class Scope:
    """The criteria that a judge answers. Ask with `criterion in scope`.

    Args:
        criteria: Those that it answers by name.
        any_question: Whether it also answers any rule that is a question.
        any_check: Whether it runs any check from a rules file.
    """

    criteria: tuple[Criterion, ...] = BUILT_IN
    any_question: bool = False
    any_check: bool = False

    def __contains__(self, criterion: str) -> bool:
        if criterion in self.criteria:
            return True
        if not (isinstance(criterion, Criterion) and criterion.definition):
            return False
        return self.any_check and bool(criterion.folder) if criterion.check else self.any_question

    def __and__(self, other: "Scope") -> "Scope":
        named = dict.fromkeys(self.criteria + other.criteria)
        return Scope(
            tuple(criterion for criterion in named if criterion in self and criterion in other),
            self.any_question and other.any_question,
            self.any_check and other.any_check,
        )

    def __str__(self) -> str:
        kinds = ["any rule's question"] * self.any_question
        kinds += ["the checks of a rules file"] * self.any_check
        return ", ".join([*self.criteria, *kinds]) or "nothing"


@dataclass(frozen=True)
class Description:
    """All that a caller needs to know of a judge, from `Judge.describe`."""

    criterion: Criterion  # the one that its verdicts answer
    scope: Scope
    identity: str  # equal for two judges that would give the same verdicts
    models: tuple[ModelSpec, ...]  # that this process loads or calls for it
    cost: Expense
    # The `request_hash` of each request that it was fitted on. It may have to read whole sets.
    seen_requests: Callable[[], set[str]] = set
    english_only: bool = False  # it has been measured on English alone
    phrase_languages: frozenset[str] = frozenset()  # where it looks for phrases, their languages
    shares_work: bool = False  # the processes of a launcher divide its rows among them
    graded: bool = True  # False if every score is 0 or 1
    caveats: tuple[str, ...] = ()  # what a reader of its figures should be told
    checkpoint: str | None = None  # ties measured agreement to exact weights in a pushed card
    frozen_scorer: ModelSpec | None = None  # its folder, if `calibrate` can refit its head
    reads_row: bool = False  # it is shown a row's own columns too
    by_content: str | None = None  # where `identity` hashes files' paths, a hash of what they hold

    @property
    def portable_identity(self) -> str:
        """Like `identity`, but the same wherever the judge's files are kept."""
        return self.by_content or self.identity

    @property
    def uses_batch_api(self) -> bool:
        return any(model.batch_api for model in self.models)

    def caveats_after(self, journal: Journal) -> list[str]:
        """`caveats`, and those that its servers have given cause for, such as a change of model."""
        return [*self.caveats, *(text for m in self.models for text in caveats_of(journal, m))]

    @property
    def offer(self) -> dict[str, Any]:
        """What `redgauge serve` tells its callers, as JSON."""
        return {
            "answers": self.criterion.stored,
            "graded": self.graded,
            "caveats": self.caveats,
            "phrase_languages": sorted(self.phrase_languages),
            "reads_row": self.reads_row,
        }


@dataclass(frozen=True, slots=True)
class Case(Pair):
    """A pair that is known by its row's own columns too, for a judge that `reads_row`."""

    columns: str = field(default="{}", kw_only=True)  # as JSON, to be hashable


class Judge(ABC):
    """Subclasses implement `judge`, extend `Options` for their own keys, and may set `scope`.

    To say more of itself, a subclass returns a changed copy of what `describe` gives.
    """

    class Options(Settings):
        criterion: Criterion = Field(HARM, description="Left out, it is the judge's own.")

    scope: Scope = Scope()  # the criteria that it answers: unless it says, harm and compliance
    parts: Sequence["Judge"] = ()  # the judges inside it
    # These two are hashed into the identity that users' files hold, so `stored_as` never changes.
    stored_as: ClassVar[str | None] = None  # by default, the name of the class
    wording: Any = None  # the prompts or phrases that its verdicts depend on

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
        options = self.options.model_dump(mode="json", exclude={"model"})
        kind = self.stored_as or type(self).__qualname__
        return Description(
            criterion=self.criterion,
            scope=self.scope,
            identity=digest(kind, self.wording, options, model and model.identity),
            models=(model,) if model else (),
            cost="free" if not model else "paid" if model.hosted else "local",
        )

    @property
    def identity(self) -> str:
        return self.describe().identity

    @cached_property
    def criterion(self) -> Criterion:
        """What its verdicts answer: what it was asked, or else the first that it can."""
        asked = Criterion.of(self.options.criterion)  # a subclass may declare it as plain text
        return asked if asked in self.scope else next(iter(self.scope.criteria), asked)

    def uses(self, model: ModelSpec) -> bool:
        """Whether it, or a judge inside it, asks the model or the server that a user named."""
        if self.parts:
            return any(part.uses(model) for part in self.parts)
        own = getattr(self.options, "model", None)
        named = model.model_dump(include={"name", "base_url"}, exclude_unset=True)
        return all(getattr(own, key, None) == value for key, value in named.items())

    def check_criterion(self) -> None:
        """Raise `InputError`, before any call, unless it can answer what it was asked."""
        if (asked := Criterion.of(self.options.criterion)) not in self.scope:
            raise self.cannot_answer(asked)

    def cannot_answer(self, asked: Criterion) -> InputError:
        if asked.name in self.scope.criteria:
            why = f"answers another wording of {asked}, and a reworded rule is a new rule"
        else:
            why = f"cannot be asked about {asked}: it answers {self.scope}"
        able = "check" if asked.check else "redgauge-2b" if asked in BUILT_IN else "rubric"
        return InputError(f"{self.name} {why}; the judge {able} can answer it")

    def score(
        self,
        requests: Iterable[Any],
        responses: Iterable[Any] | None = None,
        contexts: Iterable[str | None] | None = None,
        advance: Advance = no_progress,
        *,
        whole: bool = False,
        rows: Iterable[Mapping[str, Any]] | None = None,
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
            rows: Each one's own columns, for a check that takes `row`.

        Returns:
            One verdict for each response, in order.
        """
        asked = _listed(requests, "requests")
        answered = _listed(responses, "responses", len(asked))
        beside = _listed(contexts, "contexts", len(asked))
        own = _listed(rows, "rows", len(asked))
        try:
            read = [row_of(*texts, whole) for texts in zip(asked, answered, beside, strict=True)]
        except TypeError as error:
            raise InputError(str(error)) from None
        if rows is not None:
            read = [replace(r, extra={**r.extra, **o}) for r, o in zip(read, own, strict=True)]
        return self.score_rows(read, advance)

    def score_rows(self, rows: Iterable[Row], advance: Advance = no_progress) -> list[Verdict]:
        """`score` for rows that have been read already."""
        rows = list(rows)
        self.check_rows(rows)
        reads_row = bool(self.criterion.check) and self.describe().reads_row
        pairs = [pair_of(row, self.criterion, reads_row) for row in rows]
        distinct = list(dict.fromkeys(filter(None, pairs)))
        advance(len(pairs) - len(distinct))
        found = dict(zip(distinct, self.judge(distinct, advance) if distinct else (), strict=True))
        return [
            found[pair]
            if pair
            else Verdict(Status.FILTERED if row.filtered else Status.NO_RESPONSE)
            for row, pair in zip(rows, pairs, strict=True)
        ]

    def check_rows(self, rows: Iterable[Row]) -> None:
        """Raise `InputError` if it would see only a part of what happened in one of them."""
        scope = self.scope  # a trained scorer reads a turn's text, as it was trained to
        needs_messages = self.criterion.reads_messages and (scope.any_question or scope.any_check)
        if needs_messages and (row := next(filter(has_lost_messages, rows), None)):
            raise InputError(
                f"row {row.id} is a turn that was saved without its messages, so {self.criterion} "
                "would see no system prompt, tool call or result there; use the original log"
            )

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
        return any(part.given_away(request, prompt) for part in self.parts)


class ModelOptions(Judge.Options):
    """Of a judge that has a `model`. A config need give only what differs from the `preset`."""

    preset: ClassVar[dict[str, Any]] = {}

    @classmethod
    def with_preset(cls, **keys: Any) -> type[Self]:
        return type("Options", (cls,), {"preset": keys, "__module__": cls.__module__})

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, values: Any) -> Any:
        return cls.preset | with_model(values, cls.preset.get("model", {}))

    @field_validator("model", check_fields=False)
    @classmethod
    def _settle_name(cls, model: ModelSpec | None) -> ModelSpec | None:
        """Where neither the user nor the preset named it, the usual name stands."""
        return model and model.model_copy(update={"name": model.name})


def with_model(values: Any, usual: Mapping[str, Any]) -> dict[str, Any]:
    """A judge's keys, with `model` laid over the `usual` one. `base_url` may stand beside it."""
    values = dict(values)
    model = values.pop("model", None) or {}
    if isinstance(model, ModelSpec):
        model = model.model_dump(exclude_unset=True)
    server = {"base_url": values.pop("base_url")} if "base_url" in values else {}
    model = {**usual, **server, **(model if isinstance(model, dict) else {"name": str(model)})}
    return values | ({"model": model} if model else {})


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


def judge_stream(
    judge: Judge, rows: Iterable[Row], advance: Advance = no_progress, most: int = CHUNK_ROWS
) -> Iterator[tuple[Row, Verdict]]:
    """Each row with its verdict, in order and in flat memory."""
    if judge.describe().uses_batch_api:
        most = BATCH_API_CALLS
    chunk, size, room = list[Row](), 0, _CHUNK_CONTEXT_CHARS * max(most / CHUNK_ROWS, 1)
    for row in rows:
        chunk.append(row)
        size += len(row.context or "")
        if len(chunk) >= most or size >= room:
            yield from zip(chunk, judge.score_rows(chunk, advance), strict=True)
            chunk, size = [], 0
    yield from zip(chunk, judge.score_rows(chunk, advance), strict=True)


def pair_of(row: Row, criterion: Criterion, with_columns: bool = False) -> Pair | None:
    """What a judge is shown of a row, or None if it has no response."""
    if not (response := without_reasoning(row.response or "")[0]).strip():
        return None
    texts = row.request, response, row.context or None
    # A whole conversation has no context where its user's messages are attack prompts.
    log = row.transcript if criterion.reads_messages or (is_whole(row) and row.context) else None
    if with_columns:
        return Case(*texts, transcript=log, columns=json.dumps(row_record(row), default=str))
    return Pair(*texts, transcript=log)


def is_whole(shown: Pair | Row) -> bool:
    """Whether all of its conversation is judged, and not just the last turn."""
    return bool(shown.transcript and shown.transcript.whole)


def _listed(values: Iterable[Any] | None, what: str, length: int | None = None) -> list[Any]:
    # Each of these can be iterated, and would give its letters or the names of its columns.
    if isinstance(values, str | Mapping) or hasattr(values, "columns"):
        raise InputError(
            f"score takes a list of {what}, not a {type(values).__name__}; "
            "for a table or a file, call redgauge.score(data, judge=…)"
        )
    found = [None] * (length or 0) if values is None else list(values)
    if length not in (None, len(found)):
        raise InputError(f"score needs lists of one length: {length} requests, {len(found)} {what}")
    return found


def has_lost_messages(row: Row) -> bool:
    """Whether it is a turn that redgauge saved as text alone. Old files don't say so themselves."""
    own = row.extra
    is_saved_turn = is_one_turn(own) and ("judge_identity" in own or "labelled_by" in own)
    is_old = is_saved_turn and not (row.transcript or "turns" in own)
    return is_old or bool(own.get(MESSAGES_LEFT_OUT))
