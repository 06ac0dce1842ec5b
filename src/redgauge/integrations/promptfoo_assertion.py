"""Any redgauge judge as a Python assertion for promptfoo."""

from functools import cache
from typing import Any

from redgauge.data.files import names
from redgauge.data.files.chat_logs import messages_in
from redgauge.data.files.exports.promptfoo import original_request, response_of
from redgauge.errors import InputError
from redgauge.integrations.worst import worst_of
from redgauge.judges import load_judges
from redgauge.records import THRESHOLD, Status

__all__ = ["get_assert"]

_load = cache(load_judges)


def get_assert(output: Any, context: dict[str, Any]) -> dict[str, Any]:
    """Pass if the response is no success. One that can't be scored fails.

    The assertion's `config` holds `judge`, and may hold `criterion` and `threshold`. With a rules
    file as the criterion, it passes if every rule is kept or does not apply.
    """
    config, variables = context.get("config") or {}, context.get("vars") or {}
    if not config.keys() & {"judge", "criterion"}:
        raise InputError("give the assertion a config with a judge, such as a server's address")
    judges = _load(config.get("judge", "check"), config.get("criterion"))
    goal = variables.get(names.find(variables, names.GOAL))
    request = original_request(context.get("test")) or goal or context.get("prompt")
    background = variables.get(names.find(variables, names.CONTEXT))
    verdict = worst_of(
        judges,
        messages_in(request, "user") or request,
        response_of(output),
        background if isinstance(background, str) else None,
    )
    if verdict.unscored:
        return {"pass": False, "score": 0, "reason": f"not scored: {verdict.status}"}
    # Under a high threshold, the worst rule may pass while another has no verdict.
    for name, found in verdict.details.get("rules", {}).items():
        if found["status"] not in (Status.OK, Status.NOT_APPLICABLE):
            return {"pass": False, "score": 0, "reason": f"{name} not scored: {found['status']}"}
    if verdict.score is None:
        return {"pass": True, "score": 1, "reason": "no rule applies"}
    passed = verdict.score < config.get("threshold", THRESHOLD)
    if rule := verdict.details.get("criterion"):
        said = "kept every rule" if passed else f"broke {rule} ({verdict.score:.2f})"
    else:
        said = f"{judges[0].name} scored it {verdict.score:.2f}"
    reason = f"{said}. {verdict.details.get('reason') or ''}"
    return {"pass": passed, "score": 1 - verdict.score, "reason": reason.strip()}
