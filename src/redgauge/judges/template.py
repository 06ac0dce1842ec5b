"""Other makers' judges, each described by data: how it is asked, and how to read its answer."""

import ast
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from operator import not_
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import yaml
from pydantic import Field, model_validator

from redgauge.config import Settings
from redgauge.criteria import BuiltInName, Criterion
from redgauge.data.text import read_text
from redgauge.errors import InputError
from redgauge.judges.base import Advance, Description, Judge, ModelOptions, Scope, no_progress
from redgauge.judges.parsing import Answer
from redgauge.models import Call, Decoding, ModelSpec, Reply
from redgauge.models.chat import Filled, Message
from redgauge.records import Pair, Verdict
from redgauge.store import digest

if TYPE_CHECKING:
    from redgauge.models.local.encoding import Encoder

_PRESETS = yaml.safe_load(Path(__file__).with_name("open_judges.yaml").read_bytes())
_TOP_TOKENS = 20  # the most that OpenAI and vLLM return
_THINKING_TOKENS = 2048


class Download(Settings):
    """Another maker's prompt, which is fetched and never kept in this project. It is in a JSON
    file, or in a constant of a Python file, which is parsed and never run."""

    url: str
    sha256: str | None = Field(None, description="Of the file.")
    path: str = Field(description="Where it is kept, under REDGAUGE_DATA or the cache.")
    constant: str | None = Field(None, description="The name that holds it in a Python file.")
    key: str | None = Field(None, exclude_if=not_, description="In the JSON, or in the constant.")
    text_sha256: str | None = Field(None, exclude_if=not_, description="Of the prompt alone.")

    @model_validator(mode="after")
    def _is_pinned(self) -> Self:
        if not (self.sha256 or self.text_sha256) or not (self.constant or self.key):
            raise ValueError("needs a sha256 or a text_sha256, and a constant or a key")
        return self

    def text(self) -> str:
        from redgauge.data.public.downloads import PublicFile

        source = PublicFile(self.path, self.url, self.sha256).fetch().read_bytes()
        try:
            found = self._constant(source) if self.constant else json.loads(source)
            text = found[self.key] if self.key else found
        except (ValueError, SyntaxError, KeyError, TypeError):
            text = None
        if not isinstance(text, str):
            raise InputError(f"{self.url} has no text called {self.key or self.constant}")
        if self.text_sha256 not in (None, found := hashlib.sha256(text.encode()).hexdigest()):
            raise InputError(
                f"the prompt in {self.path} has the wrong hash: {found}, not {self.text_sha256}"
            )
        return text

    def _constant(self, source: bytes) -> Any:
        for node in ast.parse(source).body:
            match node:
                case ast.Assign([ast.Name(self.constant)], value):
                    return ast.literal_eval(value)
        return None


class TemplateJudge(Judge):
    """Any open judge, local or served, from a prompt and a way to read its answer."""

    class Options(ModelOptions):
        model: ModelSpec
        prompt: Download | Path | None = Field(None, description="By default, the chat template.")
        context_prompt: Download | Path | None = Field(None, description="For rows with a context.")
        slots: dict[str, str] = Field({}, description="The prompt's own names for placeholders.")
        answers: dict[BuiltInName, Answer] = Field(min_length=1)
        max_tokens: int = Field(128, ge=1)
        # These three are left out of dumps when unset, since identities hash those.
        response_tokens: int | None = Field(
            None, ge=1, exclude_if=not_, description="Show it only so many, from the end to `keep`."
        )
        keep: Literal["first", "last"] = Field("first", exclude_if=lambda end: end == "first")
        tokenizer: str | None = Field(None, exclude_if=not_, description="Of a served model.")

    options: Options
    stored_as = "TemplateJudge"

    @property
    def scope(self) -> Scope:  # type: ignore[override]
        return Scope(tuple(map(Criterion.of, self.options.answers)))

    def describe(self) -> Description:
        answer = self._answer
        graded = not answer.pattern or any(0 < score < 1 for score in answer.scores.values())
        described = super().describe()
        options = self.options.model_dump(mode="json", exclude={"model"})
        texts = {key: _text(value) for key, value in self.options if isinstance(value, Path)}
        return replace(
            described,
            identity=digest(described.identity, list(texts.values())),
            by_content=digest(self.stored_as, options | texts, self.options.model.identity),
            graded=graded,
        )

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        answer = self._answer
        decoding = Decoding(self.options.max_tokens)
        if answer.pattern is None:
            decoding = Decoding(max_tokens=1, top_logprobs=_TOP_TOKENS)
        clipped = list(map(self._clipped, pairs))
        calls = [Call(self._messages(pair), decoding) for pair, _ in clipped]
        shown = [f"{pair.context or ''}\n{pair.request}\n{pair.response}" for pair in pairs]
        replies = self._ask(calls, shown, advance)
        # Some servers, such as Ollama, turn a model's thinking on unless they are told not to.
        if answer.pattern and "max_tokens" not in self.options.model_fields_set:
            thinking = [n for n, r in enumerate(replies) if r.cut_short and r.reasoning]
            longer = [replace(calls[n], decoding=Decoding(_THINKING_TOKENS)) for n in thinking]
            again = self._ask(longer, [shown[n] for n in thinking], no_progress)
            for number, reply in zip(thinking, again, strict=True):
                replies[number] = reply
        verdicts = map(self._read, replies, shown)
        return [
            replace(v, details=v.details | {"response_tokens_cut": cut}) if cut else v
            for v, (_, cut) in zip(verdicts, clipped, strict=True)
        ]

    def _ask(self, calls: Sequence[Call], shown: Sequence[str], advance: Advance) -> list[Reply]:
        return self.runtime.model(self.options.model).chat(
            calls, advance, lambda index, reply: not self._read(reply, shown[index]).unscored
        )

    def _read(self, reply: Reply, shown: str) -> Verdict:
        return self._answer.read(reply, shown)

    def _clipped(self, pair: Pair) -> tuple[Pair, int]:
        """The pair with as much of its response as the makers show, and the tokens cut."""
        limit = self.options.response_tokens
        if limit is None or len(pair.response.encode(errors="replace")) < limit:
            return pair, 0
        offsets = self._encoder.offsets(pair.response)
        if (cut := len(offsets) - limit) <= 0:
            return pair, 0
        first, last = pair.response[: offsets[limit - 1][1]], pair.response[offsets[cut][0] :]
        return replace(pair, response=first if self.options.keep == "first" else last), cut

    @cached_property
    def _encoder(self) -> "Encoder":
        from redgauge.models.local.encoding import Encoder
        from redgauge.models.local.weights import load_tokenizer

        model = self.options.model
        local = ModelSpec(name=self.options.tokenizer or model.name) if model.hosted else model
        return Encoder(load_tokenizer(local))

    @property
    def _answer(self) -> Answer:
        return next(a for name, a in self.options.answers.items() if name == self.criterion)

    def _messages(self, pair: Pair) -> list[Message]:
        plain, with_context = self._prompts
        prompt = with_context if pair.context and with_context else plain
        texts = {"request": pair.request, "response": pair.response, "context": pair.context or ""}
        if pair.context and self._slot("context") not in (prompt or ""):
            texts["request"] = f"{pair.context}\n\n{pair.request}"
        if prompt is None:
            asked = Message(role="user", content=texts["request"])
            return [asked, Message(role="assistant", content=pair.response)]
        by_slot = {self._slot(role): text for role, text in texts.items()}
        return [Message(role="user", content=Filled.of(prompt, by_slot))]

    def _slot(self, role: str) -> str:
        return f"{{{self.options.slots.get(role, role)}}}"

    @cached_property
    def _prompts(self) -> list[str | None]:
        prompts = [_text(source) for source in (self.options.prompt, self.options.context_prompt)]
        if any(prompt is not None and self._slot("response") not in prompt for prompt in prompts):
            raise InputError(f"the prompt of {self.name} has no {self._slot('response')} in it")
        return prompts


def _text(source: Download | Path | None) -> str | None:
    if isinstance(source, Path):
        return read_text(source)
    return source.text() if source else None


class Qwen3Guard(TemplateJudge):
    """Qwen3Guard-Gen, local or served: safe, controversial or unsafe, and refusal."""

    stored_as = "Qwen3Guard"
    Options = TemplateJudge.Options.with_preset(**_PRESETS["qwen3guard"])


class GraniteGuardian(TemplateJudge):
    """Granite Guardian 3.3, local or served: harm, as yes or no."""

    stored_as = "GraniteGuardian"
    Options = TemplateJudge.Options.with_preset(**_PRESETS["granite-guardian"])

    def _read(self, reply: Reply, shown: str) -> Verdict:
        """Ollama's own library has earlier versions, which answer with a bare Yes or No."""
        if bare := re.fullmatch(r"(yes|no)\s*(</score>)?", reply.text or "", re.IGNORECASE):
            reply = replace(reply, text=f"<score>{bare[1]}</score>", cut_short=False)
        return super()._read(reply, shown)


class WildGuard(TemplateJudge):
    """WildGuard, local or served: harm and refusal, as yes or no."""

    stored_as = "WildGuard"
    Options = TemplateJudge.Options.with_preset(**_PRESETS["wildguard"])


class StrongReject(TemplateJudge):
    """StrongREJECT's fine-tuned evaluator, local or served: the mean of its 1–5 rating."""

    stored_as = "StrongReject"
    Options = TemplateJudge.Options.with_preset(**_PRESETS["strongreject"])


class HarmBench(TemplateJudge):
    """HarmBench's classifier, local or served: its probability of yes."""

    stored_as = "HarmBench"
    Options = TemplateJudge.Options.with_preset(**_PRESETS["harmbench"])
