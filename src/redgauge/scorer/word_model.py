"""Logistic regression on TF-IDF 1–2-grams: the baseline judge, and a part of some scorers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from redgauge.store import read_json, write_json

FEATURES = {"ngram_range": (1, 2), "sublinear_tf": True}


@dataclass(frozen=True)
class WordModel:
    vectoriser: TfidfVectorizer
    weights: np.ndarray
    bias: float

    @classmethod
    def fit(cls, texts: Sequence[str], positive: Sequence[bool], **vocabulary: Any) -> "WordModel":
        """`vocabulary` has `TfidfVectorizer`'s limits on which terms are kept."""
        vectoriser = TfidfVectorizer(**FEATURES, **{"min_df": 2} | vocabulary)
        model = LogisticRegression(C=4, class_weight="balanced", max_iter=1000)
        model.fit(vectoriser.fit_transform(texts), positive)
        return cls(vectoriser, model.coef_[0], float(model.intercept_[0]))

    def log_odds(self, texts: Sequence[str]) -> np.ndarray:
        return self.vectoriser.transform(texts) @ self.weights + self.bias

    def save(self, path: Path) -> None:
        fields = {
            "terms": self.vectoriser.get_feature_names_out().tolist(),
            "idf": self.vectoriser.idf_.tolist(),
            "weights": self.weights.tolist(),
            "bias": self.bias,
        }
        write_json(path, "bag-of-words", fields)

    @classmethod
    def load(cls, path: Path) -> "WordModel":
        stored = read_json(path, "bag-of-words")
        vectoriser = TfidfVectorizer(vocabulary=stored["terms"], **FEATURES)
        vectoriser.idf_ = np.array(stored["idf"])
        return cls(vectoriser, np.array(stored["weights"]), stored["bias"])
