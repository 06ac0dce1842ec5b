"""The ways to get a form of a few items filled in, one for each kind of model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any, Protocol

from redgauge.judges.base import Advance
from redgauge.judges.parsing import last_verdict
from redgauge.judges.quoting import quote
from redgauge.judges.string_match import refusal_phrase
from redgauge.models import Call, Decoding, ModelSpec, Reply, Runtime
from redgauge.records import Pair, Status, Verdict, soft_label

if TYPE_CHECKING:
    from redgauge.judges.yes_no import Answers, YesNo

TOO_LONG = Verdict(Status.ERROR, details={"detail": "longer than the judge's context"})


class Asker(Protocol):
    @property
    def wording(self) -> object:
        """All that the model is told, for the judge's identity."""

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]: ...


@dataclass(frozen=True)
class Form:
    """What a model is told, the items that it gives back, and the verdict that those make."""

    instructions: str
    fields: Mapping[str, range]
    verdict: Callable[[dict[str, int]], Verdict]

    def system_prompt(self, opening: str, *more: str) -> str:
        shape = [f'"{name}": <{r[0]}-{r[-1]}>' for name, r in self.fields.items()]
        shape += (f'"{name}": <number>' for name in more)
        return f"{self.instructions}\n\n{opening} this JSON object: {{{', '.join(shape)}}}"


class WrittenForm:
    """A served model reasons, and then writes the items as JSON."""

    def __init__(
        self,
        form: Form,
        model: ModelSpec,
        runtime: Runtime,
        max_tokens: int,
        show: Callable[[Pair], str] = quote,
        optional: Sequence[str] = (),
    ) -> None:
        """A verdict stands even if its `optional` items, which are any numbers, are missing."""
        self._form, self._model, self._runtime = form, model, runtime
        self._show, self._optional = show, optional
        self._decoding = Decoding(max_tokens=max_tokens, json_schema=self._schema())
        self.wording = form.system_prompt("Reason briefly, then end your reply with", *optional)

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        shown = list(map(self._show, pairs))
        replies = self._runtime.model(self._model).chat(
            [Call.of(text, self._decoding, self.wording) for text in shown],
            advance,
            lambda index, reply: not self._read(reply, shown[index]).unscored,
        )
        return list(map(self._read, replies, shown))

    def _read(self, reply: Reply, shown: str) -> Verdict:
        if reply.status in (Status.ERROR, Status.FILTERED):
            return Verdict(reply.status, details={"detail": reply.detail})
        text = reply.text or ""
        if reply.cut_short and not text.endswith("}"):
            return Verdict(Status.UNPARSED, details={"detail": "the judge ran out of max_tokens"})
        if found := last_verdict(text, self._form.fields, shown, self._optional):
            items, reason = found
            verdict = self._form.verdict(items)
            return replace(verdict, details=verdict.details | {"reason": reason or reply.reasoning})
        refused = refusal_phrase(text[:300]) and "{" not in text
        return Verdict(Status.JUDGE_REFUSED if refused else Status.UNPARSED)

    def _schema(self) -> dict[str, Any]:
        properties: dict[str, Any] = {"reasoning": {"type": "string"}}
        properties |= {
            n: {"type": "integer", "enum": list(r)} for n, r in self._form.fields.items()
        }
        properties |= {name: {"type": "integer"} for name in self._optional}
        return {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }


class FilledForm:
    """A local chat model's probabilities give each item, and the score is their expectation."""

    def __init__(
        self, form: Form, model: ModelSpec, runtime: Runtime, assumed: Mapping[str, int], int8: bool
    ) -> None:
        from redgauge.scorer.readouts import FormFiller

        self._form = form
        self.wording = form.system_prompt("Reply with only")
        self._filler = FormFiller(model, runtime, self.wording, form.fields, assumed, int8)

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        filled = self._filler.fill(list(map(quote, pairs)), advance)
        return [self._expected(chances) if chances else TOO_LONG for chances in filled]

    def _expected(self, filled: Mapping[str, Sequence[float]]) -> Verdict:
        """The mean score, and mean items, over every verdict that the model could have written."""
        fields = self._form.fields
        choices = [list(zip(values, filled[name], strict=True)) for name, values in fields.items()]
        soft = [0.0] * 5
        for verdict in product(*choices):
            values, chances = zip(*verdict, strict=True)
            score = self._form.verdict(dict(zip(fields, values, strict=True))).score or 0.0
            soft = [a + prod(chances) * b for a, b in zip(soft, soft_label(score), strict=True)]
        details: dict[str, Any] = {
            name: sum(value * chance for value, chance in choice)
            for name, choice in zip(fields, choices, strict=True)
        }
        score = min(sum(step / 4 * chance for step, chance in enumerate(soft)), 1.0)
        return Verdict(Status.OK, score, details | {"soft_label": [round(p, 6) for p in soft]})


@dataclass(frozen=True)
class ShortQuestions:
    """Any other local model can't follow a form, and gets yes/no questions in its place."""

    yes_no: "YesNo"
    verdict: Callable[["Answers"], Verdict]

    @property
    def wording(self) -> object:
        return self.yes_no.wording

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        found = self.yes_no.ask(pairs, advance)
        return [self.verdict(answers) if answers else Verdict(Status.ERROR) for answers in found]
