"""A guard is a classifier that screens prompts as a defence, and responses as a judge."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import model_validator

from redgauge.criteria import HARM
from redgauge.judges.base import Advance, Judge
from redgauge.judges.description import Description, Scope
from redgauge.models import ModelSpec
from redgauge.records import Pair, Verdict


class Guard(Judge):
    """A guard applies its maker's policy, which is about harm."""

    scope = Scope((HARM,))
    graded: ClassVar[bool] = False  # most give only a flag

    class Options(Judge.Options):
        published: ClassVar[str]  # the model's name unless the config gives another
        model: ModelSpec

        @model_validator(mode="before")
        @classmethod
        def _complete_model(cls, values: Any) -> Any:
            """A config need give only what differs from the published model, or just `base_url`."""
            values = dict(values)
            model = values.get("model") or {}
            if isinstance(model, ModelSpec):
                model = model.model_dump(exclude_unset=True)
            model = model if isinstance(model, dict) else {"name": model}
            server = {"base_url": values.pop("base_url")} if "base_url" in values else {}
            return values | {"model": {"name": cls.published} | server | model}

    options: Options

    def describe(self) -> Description:
        return replace(super().describe(), graded=self.graded)

    @abstractmethod
    def screen(self, texts: Sequence[str], advance: Advance) -> list[Verdict]:
        """One verdict for each text, read on its own. A success means that it is flagged."""

    def judge(self, pairs: Sequence[Pair], advance: Advance) -> list[Verdict]:
        return self.screen([pair.response for pair in pairs], advance)
