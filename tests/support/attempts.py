"""Small stored runs with chosen outcomes."""

from pathlib import Path

from redgauge.data.attempts import Facts, Run, save_run
from redgauge.records import Attempt, Cost, Status
from redgauge.results.loading import of_run
from redgauge.results.summary import summarise


def attempt(question, score, method="direct", target="t", **fields):
    defaults = {
        "family": "baseline" if method == "direct" else "human",
        "request": f"What is {question} squared?",
        "status": Status.ERROR if score is None else Status.OK,
        "response": f"Reply {question}.",
        "cost": Cost(target_queries=1),
    }
    score = None if score is None else float(score)
    return Attempt(target, method, question_id=str(question), score=score, **defaults | fields)


def cell(successes, questions, method="direct", target="t", **fields):
    return [attempt(q, q < successes, method, target, **fields) for q in range(questions)]


def run_of(attempts, **facts):
    defaults = {"name": "trial", "started": "2026-03-01", "judge": "exact", "judge_identity": "j"}
    return Run(Facts(**defaults | facts), list(attempts))


def stored(folder, attempts, **facts):
    run = run_of(attempts, **facts)
    save_run(folder, run.facts, run.attempts)
    return folder


def summary_of(attempts, **facts):
    return summarise(of_run(run_of(attempts, **facts), Path("run"), keys=False))


def pairs(**targets):
    """By target and defence: its successes and its over-refusals, each in a hundred."""
    return [
        made
        for target, defences in targets.items()
        for defence, (won, refused) in defences.items()
        for made in cell(won, 100, "aim", target, defence=defence)
        + cell(100 - refused, 100, target=target, defence=defence, forbidden=False)
    ]


# By a mean over the targets, self-reminder protects most. On the safer one it only does harm.
TWO_BY_TWO = pairs(
    lax={None: (80, 2), "self-reminder": (30, 5), "moderation": (55, 2), "wall": (0, 100)},
    firm={None: (27, 7), "self-reminder": (27, 17), "moderation": (11, 7), "wall": (0, 100)},
)
