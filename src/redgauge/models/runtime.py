"""What the parts of one run share: a journal, a count of spending, and each model loaded once."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from redgauge import editions
from redgauge.journal import Journal, NoJournal
from redgauge.models.chat import ChatModel
from redgauge.models.spec import ModelSpec
from redgauge.models.spending import Spending
from redgauge.storage import digest

T = TypeVar("T")


@dataclass
class Runtime:
    journal: Journal = field(default_factory=NoJournal)
    spending: Spending = field(default_factory=Spending)
    edition: int = field(default=editions.CURRENT, kw_only=True)
    _models: dict[ModelSpec, ChatModel] = field(default_factory=dict, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    def model(self, spec: ModelSpec) -> ChatModel:
        """The model for `spec`. Weights load at the first call that the journal can't answer."""
        with self._lock:
            if spec not in self._models:
                self._models[spec] = _model_class(spec)(spec, self.journal, self.spending)
            return self._models[spec]

    def remember(
        self,
        identity: Any,
        items: Sequence[T],
        compute: Callable[[list[T]], Sequence[Any]],
        chunk: int = 64,
        advance: Callable[[int], None] = lambda count: None,
    ) -> list[Any]:
        """Journal slow work other than chat calls: one JSON result an item, `chunk` at a time.

        Items are keyed by their JSON or `str` form. A result of None is a failure and is not kept.
        """
        keys = [digest(identity, item) for item in items]
        results = {key: self.journal.get(key) for key in keys}
        pending = list(
            {k: i for k, i in zip(keys, items, strict=True) if results[k] is None}.items()
        )
        advance(len(items) - len(pending))
        for start in range(0, len(pending), chunk):
            part = pending[start : start + chunk]
            for (key, _), result in zip(part, compute([item for _, item in part]), strict=True):
                results[key] = result
                if result is not None:
                    self.journal.put(key, result)
            advance(len(part))
        return [results[key] for key in keys]


def _model_class(spec: ModelSpec) -> type[ChatModel]:
    # Imported here so that hosted work never imports torch.
    if spec.hosted:
        from redgauge.models.hosted.model import HostedModel

        return HostedModel
    from redgauge.models.local.model import LocalModel

    return LocalModel
