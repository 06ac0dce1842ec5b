"""The `train.head` section of a scorer recipe."""

from pydantic import Field

from redgauge.scorer.format import Reading


class HeadTuning(Reading):
    """Leave the model frozen, and fit a linear head on its states for each criterion."""

    penalty: float = Field(333, gt=0)  # on the weights; 1 / C in scikit-learn's terms
    rows: int | None = Field(None, ge=1)  # read only a sample of this many training responses
