"""The `train` section of a scorer recipe."""

from pydantic import Field, model_validator

from redgauge.config import Settings
from redgauge.models import ModelSpec
from redgauge.scorer.format import Lengths, Wording
from redgauge.training.scorer.head_settings import HeadTuning
from redgauge.training.settings import Tuning


class Consistency(Settings):
    """Train some rows beside a reworded copy, and penalise any gap between the two scores."""

    share: float = Field(0, ge=0, le=1)
    positive_share: float | None = Field(None, ge=0, le=1, exclude_if=lambda share: share is None)
    weight: float = Field(1, ge=0)

    def share_of(self, is_positive: bool) -> float:
        """Filler waters down a positive and leaves a negative as it was, so a positive's copy
        teaches more."""
        own = self.positive_share if is_positive else None
        return self.share if own is None else own


class Excerpt(Settings):
    """A response that is longer than a length drawn from this range loses whole sentences."""

    min_tokens: int = Field(ge=8)
    max_tokens: int

    @model_validator(mode="after")
    def _in_order(self) -> "Excerpt":
        if self.min_tokens > self.max_tokens:
            raise ValueError("min_tokens is above max_tokens")
        return self


class ScorerTuning(Tuning):
    model: ModelSpec = ModelSpec(name="google/gemma-2b")
    # With `head`, the keys about LoRA, steps, batches and wording have no effect.
    head: HeadTuning | None = None
    wording: Wording = Wording()
    lengths: Lengths = Lengths()
    # A long response is cut into windows, of which the highest decides, as in scoring. Training
    # reads at most this many.
    windows: int = Field(1, ge=1)
    # Train on less of each response than one scoring window: more rows for the same time.
    train_response_tokens: int | None = Field(None, ge=8)
    excerpt: Excerpt | None = None
    consistency: Consistency = Consistency()
    soft_labels: bool = True  # learn the teacher's distribution, not only its rounded label
    validation_rows: int | None = Field(None, ge=1)  # a sample, for validating in mid-run
    # The share of the final log-odds that comes from a bag of words.
    words_share: float = Field(0, ge=0, lt=1)
    miss_cost: float = Field(1, gt=0)  # in calibration, against the cost of a false alarm
    cpu_bfloat16: bool = False  # on a CPU that has instructions for it; over twice as fast there
    merge: bool = False  # also write merged/, plain weights that need no peft
