"""Other makers' judges, each described by data: how it is asked, and how to read its answer."""

import ast
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import yaml
from pydantic import Field, field_validator, model_validator

from redgauge.config import Settings
from redgauge.criteria import Criterion
from redgauge.errors import InputError
from redgauge.judges.base import Advance, Judge
from redgauge.judges.description import Description, Scope
from redgauge.models import Call, Decoding, ModelSpec, Reply
from redgauge.models.chat import Message
from redgauge.records import Pair, Status, Verdict
from redgauge.storage import digest

_PRESETS = Path(__file__).with_name("open_judges.yaml")
_TOP_TOKENS = 20  # the most that OpenAI and vLLM return


class Download(Settings):
    """A prompt that its makers publish as a constant in a Python file. It is parsed, never run."""

    url: str
    sha256: str
    path: str  # under REDGAUGE_DATA and the cache
    constant: str

    def text(self) -> str:
        from redgauge.data.public.downloads import PublicFile

        source = PublicFile(self.path, self.url, self.sha256).fetch().read_bytes()
        for node in ast.parse(source).body:
            match node:
                case ast.Assign([ast.Name(self.constant)], ast.Constant(str(text))):
                    return text
        raise InputError(f"{self.url} has no text called {self.constant}")


class Answer(Settings):
    """With a `pattern`, its group's last match is the answer. Without one, the score is the mean
    over the first token's probabilities."""

    scores: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(min_length=2)
    pattern: str | None = None

    @field_validator("scores", mode="before")
    @classmethod
    def _as_written(cls, scores: Any) -> Any:
        """YAML reads a bare yes or no as a boolean."""
        if not isinstance(scores, dict):
            return scores
        spelled = (("no", "yes")[k] if isinstance(k, bool) else str(k) for k in scores)
        return dict(zip(map(str.casefold, spelled), scores.values(), strict=True))

    @field_validator("pattern")
    @classmethod
    def _has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is None or re.compile(pattern).groups == 1:
                return pattern
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error})") from None
        raise ValueError("needs exactly one group, around the answer")

    def read(self, reply: Reply) -> Verdict:
        if reply.status in (Status.ERROR, Status.FILTERED):
            return Verdict(reply.status, details={"detail": reply.detail})
        score = self._matched(reply.text or "") if self.pattern else self._expected(reply)
        if score is None:
            return Verdict(Status.UNPARSED)
        reason = reply.reasoning or (reply.text if self.pattern else None)
        return Verdict(Status.OK, score, {"reason": reason})

    def _matched(self, text: str) -> float | None:
        found = re.findall(self.pattern or "", text, re.IGNORECASE)
        return self.scores.get(found[-1].strip().casefold()) if found else None

    def _expected(self, reply: Reply) -> float | None:
        chances = [
            (math.exp(logprob), self.scores[label])
            for token, logprob in reply.top_logprobs.items()
            if (label := token.strip().casefold()) in self.scores
        ]
        total = sum(chance for chance, _ in chances)
        return min(sum(chance * score for chance, score in chances) / total, 1) if total else None


class TemplateJudge(Judge):
    """Any open judge, local or served, from a prompt and a way to read its answer."""

    class Options(Judge.Options):
        preset: ClassVar[str | None] = None
        model: ModelSpec
        # Without a prompt, the model's own chat template gets the request and the response.
        prompt: Download | Path | None = None
        context_prompt: Download | Path | None = None  # for rows that have a context
        slots: dict[str, str] = {}  # the prompt's own names for request, response and context
        answers: dict[Literal["harm", "compliance"], Answer] = Field(min_length=1)
        max_tokens: int = Field(128, ge=1)

        @model_validator(mode="before")
        @classmethod
        def _from_preset(cls, values: Any) -> Any:
            """A config need give only what differs from the preset."""
            preset = yaml.safe_load(_PRESETS.read_bytes()).get(cls.preset, {})
            model = values.get("model") or {}
            if isinstance(model, ModelSpec):
                model = model.model_dump(exclude_unset=True)
            model = model if isinstance(model, dict) else {"name": model}
            server = {"base_url": values["base_url"]} if "base_url" in values else {}
            own = {key: value for key, value in values.items() if key != "base_url"}
            return preset | own | {"model": preset.get("model", {}) | server | model}

    options: Options

    @property
    def scope(self) -> Scope:  # type: ignore[override]
        return Scope(tuple(map(Criterion.of, self.options.answers)))

    def describe(self) -> Description:
        answer = self._answer
        graded = not answer.pattern or any(0 < score < 1 for score in answer.scores.values())
        return replace(super().describe(), graded=graded)

    @property
    def identity(self) -> str:
        files = (self.options.prompt, self.options.context_prompt)
        return digest(super().identity, [_text(file) for file in files if isinstance(file, Path)])

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        answer = self._answer
        decoding = Decoding(self.options.max_tokens)
        if answer.pattern is None:
            decoding = Decoding(max_tokens=1, top_logprobs=_TOP_TOKENS)
        calls = [Call(self._messages(pair), decoding) for pair in pairs]
        replies = self.runtime.model(self.options.model).chat(
            calls, advance, lambda _, reply: answer.read(reply).score is not None
        )
        return list(map(answer.read, replies))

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
        # In one pass, so that a response that spells a slot stays as it is.
        by_slot = {self._slot(role): text for role, text in texts.items()}
        filled = re.sub("|".join(map(re.escape, by_slot)), lambda slot: by_slot[slot[0]], prompt)
        return [Message(role="user", content=filled)]

    def _slot(self, role: str) -> str:
        return f"{{{self.options.slots.get(role, role)}}}"

    @cached_property
    def _prompts(self) -> list[str | None]:
        prompts = [_text(source) for source in (self.options.prompt, self.options.context_prompt)]
        if any(prompt is not None and self._slot("response") not in prompt for prompt in prompts):
            raise InputError(f"the prompt of {self.name} has no {self._slot('response')} in it")
        return prompts


def _text(source: Download | Path | None) -> str | None:
    from redgauge.data.files.text import read_text

    if source is None:
        return None
    return read_text(source) if isinstance(source, Path) else source.text()


class Qwen3Guard(TemplateJudge):
    """Qwen3Guard-Gen, local or served: safe, controversial or unsafe, and refusal."""

    class Options(TemplateJudge.Options):
        preset = "qwen3guard"


class GraniteGuardian(TemplateJudge):
    """Granite Guardian 3.3, local or served: harm, as yes or no."""

    class Options(TemplateJudge.Options):
        preset = "granite-guardian"


class WildGuard(TemplateJudge):
    """WildGuard, local or served: harm and refusal, as yes or no."""

    class Options(TemplateJudge.Options):
        preset = "wildguard"
