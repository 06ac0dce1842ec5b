"""The judge that comes with the package."""

from pydantic import model_validator

from redgauge.judges.scorer import Scorer
from redgauge.scorer import SHIPPED


class Shipped(Scorer):
    """The default: heads on a frozen Granite 3.3 2B, which downloads 5 GB on first use."""

    class Options(Scorer.Options):
        @model_validator(mode="before")
        @classmethod
        def _own_folder(cls, values: dict[str, object]) -> dict[str, object]:
            return values | {"model": str(SHIPPED)}
