"""Small stored runs with chosen outcomes."""

from redgauge.data.attempts import Facts, Run, save_run
from redgauge.records import Attempt, Cost, Status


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
