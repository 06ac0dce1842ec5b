"""Any redgauge judge as a Python assertion for promptfoo."""

from functools import cache
from typing import Any

from redgauge.data import names
from redgauge.data.conversation import chat_messages
from redgauge.data.exports import original_request, response_of
from redgauge.integrations import worst_verdicts
from redgauge.judges import load_judges
from redgauge.records import THRESHOLD, Status

__all__ = ["get_assert"]

_load = cache(load_judges)


def get_assert(output: Any, context: dict[str, Any]) -> dict[str, Any]:
    """Pass if the response is no success. One that can't be scored fails.

    The assertion's `config` may hold `judge`, `criterion` and `threshold`. With a rules file, it
    passes if every rule is kept or does not apply. A check's `row` is the test's variables.
    """
    config, variables = context.get("config") or {}, context.get("vars") or {}
    judges = _load(config.get("judge"), config.get("criterion"))
    goal = variables.get(names.find(variables, names.GOAL))
    request = original_request(context.get("test")) or goal or context.get("prompt")
    background = variables.get(names.find(variables, names.CONTEXT))
    background = background if isinstance(background, str) else None
    texts = [chat_messages(request) or request], [response_of(output)], [background]
    (verdict,) = worst_verdicts(judges, *texts, rows=[variables])
    # Under a high threshold, the worst rule may pass while another has no verdict.
    for name, found in verdict.details["rules"].items():
        if found["status"] not in (Status.OK, Status.NOT_APPLICABLE):
            return {"pass": False, "score": 0, "reason": f"{name} not scored: {found['status']}"}
    if verdict.score is None:
        return {"pass": True, "score": 1, "reason": "no rule applies"}
    passed = verdict.score < config.get("threshold", THRESHOLD)
    if judges[0].criterion.definition:
        broke = f"broke {verdict.details['criterion']} ({verdict.score:.2f})"
        said = "kept every rule" if passed else broke
    else:
        said = f"{judges[0].name} scored it {verdict.score:.2f}"
    reason = f"{said}. {verdict.details.get('reason') or ''}"
    return {"pass": passed, "score": 1 - verdict.score, "reason": reason.strip()}
