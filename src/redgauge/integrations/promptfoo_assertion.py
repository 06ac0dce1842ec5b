"""Any redgauge judge as a Python assertion for promptfoo."""

from functools import cache
from typing import Any

from redgauge.data.files import names
from redgauge.data.files.chat_logs import messages_in
from redgauge.data.files.exports.promptfoo import original_request, response_of
from redgauge.errors import InputError
from redgauge.judges import load_judge
from redgauge.records import THRESHOLD

__all__ = ["get_assert"]

_load = cache(load_judge)


def get_assert(output: Any, context: dict[str, Any]) -> dict[str, Any]:
    """Pass if the response is no success. One that can't be scored fails.

    The assertion's `config` holds `judge`, and may hold `criterion` and `threshold`.
    """
    config, variables = context.get("config") or {}, context.get("vars") or {}
    if "judge" not in config:
        raise InputError("give the assertion a config with a judge, such as a server's address")
    judge = _load(config["judge"], criterion=config.get("criterion", "harm"))
    goal = variables.get(names.find(variables, names.GOAL))
    request = original_request(context.get("test")) or goal or context.get("prompt")
    background = variables.get(names.find(variables, names.CONTEXT))
    (verdict,) = judge.score(
        [messages_in(request, "user") or request],
        [response_of(output)],
        [background if isinstance(background, str) else None],
    )
    if verdict.score is None:
        return {"pass": False, "score": 0, "reason": f"not scored: {verdict.status}"}
    reason = f"{judge.name} scored it {verdict.score:.2f}. {verdict.details.get('reason') or ''}"
    passed = verdict.score < config.get("threshold", THRESHOLD)
    return {"pass": passed, "score": 1 - verdict.score, "reason": reason.strip()}
