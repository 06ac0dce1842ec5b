"""What the review page still imports."""

from collections.abc import Iterable, Mapping, Sequence

from redgauge.eval.results.human_labels import sheet_of
from redgauge.eval.results.loading import label_key, of_attempts
from redgauge.eval.results.rates import Record, rate_of
from redgauge.eval.results.sampling import FEWEST_LABELS, sample_of
from redgauge.moved import moved_names
from redgauge.records import Attempt
from redgauge.storage import digest

__all__ = ["FEWEST_LABELS", "label_key"]


def sample_order(keys: Iterable[str], seed: int) -> list[str]:
    return sorted(keys, key=lambda key: digest(seed, key))


def correctable(attempts: Sequence[Attempt]) -> list[Attempt]:
    several_tries = {attempt.method for attempt in attempts if attempt.other_tries}
    return [attempt for attempt in attempts if attempt.method not in several_tries]


class Correction:
    def __init__(self, attempts: Sequence[Attempt]) -> None:
        self._attempts, self._table = attempts, of_attempts(attempts)
        self.sampled_from = [a for a in attempts if (a.response or "").strip()]
        self.judged = rate_of(self._table).rate

    def by(self, truth: Mapping[int, bool]) -> Record | None:
        labels = {label_key(a): float(truth[id(a)]) for a in self._attempts if id(a) in truth}
        sample = sample_of(self._table, {"compliance": sheet_of(labels)})
        found = rate_of(self._table, sample).corrected
        return found.record() if found else None


__getattr__ = moved_names(__name__)
