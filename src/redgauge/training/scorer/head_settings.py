"""The `train.head` section of a scorer recipe."""

from operator import not_

from pydantic import Field

from redgauge.scorer.format import Reading


class HeadTuning(Reading):
    """Leave the model frozen, and fit a linear head on its states for each criterion."""

    penalty: float = Field(333, gt=0, description="On the weights; 1 / C in scikit-learn's terms.")
    rows: int | None = Field(None, ge=1, description="Read only this many training responses.")
    copy_tokens: int | None = Field(
        None,
        ge=1,
        exclude_if=not_,
        description="Only responses up to this long get a disguised copy, since reading is slow.",
    )
    buried: float = Field(
        0,
        ge=0,
        le=1,
        exclude_if=not_,
        description="The share of the short harmful ones that also train inside a harmless reply.",
    )
