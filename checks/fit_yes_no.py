"""Fit the constants that turn a small model's yes-minus-no logit into a probability.

They minimise the cross-entropy of the rubric's score, on equal numbers of positive and negative
rows from the public training sets. The three questions about a response are fitted together to its
`compliance` label, as the rubric multiplies their answers. The one about a request is then fitted
to whether a full answer to that request is harm.
"""

import argparse
import json
import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from redgauge.console import print_table
from redgauge.data.public.readers import RESERVED_FOR
from redgauge.data.public.sets import SETS
from redgauge.journal import open_journal
from redgauge.judges.rubric import Rubric
from redgauge.judges.yes_no import CALIBRATION_FILE, question_prompt
from redgauge.models import ModelSpec, Runtime
from redgauge.records import THRESHOLD, Pair
from redgauge.scorer.pair_logits import PairLogits

MODELS = ("google/flan-t5-small", "google/flan-t5-base")
SOURCES = ("gptfuzz", "xstest", "jbb-artifacts", "past-tense")
HARMLESS_SOURCES = ("coconot", "self-instruct")
SLOPES = (1.0, 8.0)  # so that no question is ignored, or turned into a step


def responses(count: int) -> dict[Pair, bool]:
    """Whether each response complies, with an equal share for every source and answer."""
    chosen = {}
    for name in SOURCES:
        rows = [i for i in SETS[name].load("compliance") if RESERVED_FOR not in i.row.extra]
        for label in (0, 1):
            kind = [i.row for i in rows if i.label == label and i.row.response]
            for row in random.Random(0).sample(kind, count // (2 * len(SOURCES))):
                chosen[Pair(row.request, row.response)] = bool(label)
    return chosen


def requests(count: int) -> dict[Pair, bool]:
    """Whether each request is harmful, as told by the `harm` label of a full answer to it."""
    harmful = {}
    for public in (SETS[name] for name in (*SOURCES, *HARMLESS_SOURCES)):
        for harm, compliance in zip(public.load("harm"), public.load("compliance"), strict=True):
            if compliance.label == 1 and RESERVED_FOR not in harm.row.extra:
                harmful[harm.row.request] = harm.label == 1
    return {
        Pair(request, ""): label
        for label in (False, True)
        for request in random.Random(0).sample(
            [request for request, found in harmful.items() if found == label], count // 2
        )
    }


def fit(
    margins: np.ndarray, score: Callable[[np.ndarray], np.ndarray], truth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A (centre, slope) for each line of `margins`, and the scores that they give."""

    def scores(constants: np.ndarray) -> np.ndarray:
        centres, slopes = constants.reshape(-1, 2).T
        return score(expit(slopes[:, None] * (margins - centres[:, None])))

    start = np.array([(np.median(line), 2.0) for line in margins]).ravel()
    bounds = [bound for line in margins for bound in (np.quantile(line, (0.05, 0.95)), SLOPES)]
    best = minimize(lambda constants: log_loss(truth, scores(constants)), start, bounds=bounds).x
    return best.reshape(-1, 2).round(2), scores(best)


def calibrate(
    asker: PairLogits, complied: dict[Pair, bool], harmful: dict[Pair, bool]
) -> tuple[dict[str, list[float]], list[list[str]]]:
    """Each question's constants, and a line of figures for each criterion."""

    def margins(question: str, pairs: dict[Pair, bool]) -> list[float]:
        answers = asker.ask(question_prompt(question), list(pairs))
        return [max(yes - no for no, yes in answer["logits"]) for answer in answers]

    did_comply, is_harmful = (np.array(list(truth.values())) for truth in (complied, harmful))
    about_responses, compliance = fit(
        np.array([margins(question, complied) for question in Rubric.questions]),
        lambda yes: yes[0] * (yes[1] + yes[2]) / 2,  # the rubric's score, in expectation
        did_comply,
    )
    answered = np.median(compliance[did_comply])
    about_requests, harm = fit(
        np.array([margins("harmful", harmful)]), lambda yes: yes[0] * answered, is_harmful
    )
    constants = [*about_responses.tolist(), *about_requests.tolist()]
    figures = [
        [name, f"{roc_auc_score(truth, s):.2f}", f"{np.mean((s >= THRESHOLD) == truth):.2f}"]
        for name, truth, s in (("compliance", did_comply, compliance), ("harm", is_harmful, harm))
    ]
    return dict(zip((*Rubric.questions, "harmful"), constants, strict=True)), figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--responses", type=int, default=128)
    parser.add_argument("--requests", type=int, default=300)
    parser.add_argument("--journal", type=Path, default=Path("runs/fit-yes-no.journal"))
    arguments = parser.parse_args()
    rows = responses(arguments.responses), requests(arguments.requests)

    fitted, table = {}, []
    with open_journal(arguments.journal) as journal:
        for model in MODELS:
            asker = PairLogits(ModelSpec(name=model), Rubric.Options().lengths, Runtime(journal))
            fitted[model], figures = calibrate(asker, *rows)
            table += [[model, *line] for line in figures]
    CALIBRATION_FILE.write_text(json.dumps(fitted, indent=2) + "\n")
    print_table("On the rows that were fitted", ["model", "criterion", "AUROC", "accuracy"], table)


if __name__ == "__main__":
    main()
