"""The agreement metrics for code that is built on Hugging Face `evaluate`."""

from collections.abc import Sequence

import datasets
import evaluate
import numpy as np

from redgauge.agreement.metrics import measure
from redgauge.results.statistics import rounded

__all__ = ["Agreement"]


class Agreement(evaluate.Metric):
    """`Agreement().compute(predictions=scores, references=labels)`, with no download."""

    def _info(self) -> evaluate.MetricInfo:
        column = datasets.Value("float64")
        return evaluate.MetricInfo(
            description="Agreement between a judge's scores and human labels, both from 0 to 1.",
            citation="",
            features=datasets.Features({"predictions": column, "references": column}),
        )

    def _compute(
        self,
        predictions: Sequence[float | None],
        references: Sequence[float],
        methods: Sequence[str | None] | None = None,
    ) -> dict[str, float | None]:
        scores, labels = np.array(predictions, dtype=float), np.array(references, dtype=float)
        scored = np.flatnonzero(~np.isnan(scores)).tolist()
        named = [methods[index] if methods else None for index in scored]
        values = measure(np.ones((1, len(scored))), scores[scored], labels[scored], named)
        metrics = {name: rounded(value[0]) for name, value in values.items()}
        return metrics | {"unscored": len(scores) - len(scored)}
