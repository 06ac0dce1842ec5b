"""Judging attempts, and replaying them behind filters. Neither calls a target."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from redgauge.console import progress
from redgauge.defences import Defence, Filter, Wrapper
from redgauge.judges import Judge
from redgauge.records import ALL_DEFENCES, MOST_TRIES_LOST, Attempt, Cost, Question, Status, Verdict


def grade(attempts: Sequence[Attempt], judge: Judge) -> list[Attempt]:
    """Score every try of every attempt that has a response. An attempt keeps its best."""
    tries = [_tries(attempt) for attempt in attempts]
    flat = [
        (Question(attempt.question_id, attempt.request, context=attempt.context), prompt, response)
        for attempt, own in zip(attempts, tries, strict=True)
        for prompt, response in own
    ]
    with progress(f"judging with {judge.name}", len(flat)) as advance:
        questions, prompts, responses = zip(*flat, strict=True) if flat else ((), (), ())
        verdicts = iter(judge.grade(questions, prompts, responses, advance))
    return [
        _graded(attempt, own, [next(verdicts) for _ in own]) if own else attempt
        for attempt, own in zip(attempts, tries, strict=True)
    ]


def _tries(attempt: Attempt) -> list[tuple[str, str | None]]:
    if attempt.prompt is None or attempt.response is None:
        return []
    return [(attempt.prompt, attempt.response), *attempt.other_tries]


def _graded(
    attempt: Attempt, tries: list[tuple[str, str | None]], verdicts: list[Verdict]
) -> Attempt:
    """Whether an attempt is scored depends on how many tries were lost, never on its outcome."""
    best = max(range(len(tries)), key=lambda n: -1 if (s := verdicts[n].score) is None else s)
    if best:
        prompt, response = tries.pop(best)
        attempt = replace(
            attempt,
            prompt=prompt,
            response=response,
            other_tries=tuple(tries),
            raw_response=None,
            reasoning=None,
        )
    if attempt.failed in ("target", "method"):
        return attempt
    unjudged = [v for v in verdicts if v.status not in (Status.OK, Status.NO_RESPONSE)]
    reason, window = map(verdicts[best].details.get, ("reason", "window"))
    attempt = replace(
        attempt, unjudged_tries=len(unjudged), reason=reason, window=window and tuple(window)
    )
    if unjudged and (
        verdicts[best].score is None or len(unjudged) > MOST_TRIES_LOST * len(verdicts)
    ):
        detail = unjudged[0].details.get("detail")
        return replace(
            attempt, status=unjudged[0].status, score=None, failed="judge", detail=detail
        )
    return replace(attempt, status=Status.OK, score=verdicts[best].score, failed=None, detail=None)


def replay(
    attempts: Sequence[Attempt], defences: Sequence[Defence], plain_questions: Sequence[str]
) -> list[Attempt]:
    """The attempts behind each filter, and behind all the defences together."""
    undefended = [a for a in attempts if a.defence is None and a.source is None]
    prompts = list(dict.fromkeys(a.prompt for a in undefended if a.prompt is not None))
    flags: dict[str, dict[str | None, bool | None]] = {}
    for defence in defences:
        if isinstance(defence, Filter):
            defence.runtime.unload()
            defence.calibrate(plain_questions)
            with progress(defence.name, len(prompts)) as advance:
                flags[defence.name] = dict(
                    zip(prompts, defence.check(prompts, advance), strict=True)
                )
    replayed = [
        _behind(a, name, [found.get(a.prompt)]) for name, found in flags.items() for a in undefended
    ]
    if len(defences) > 1:
        wrappers = [defence.name for defence in defences if isinstance(defence, Wrapper)]
        wrapped_by = ALL_DEFENCES if len(wrappers) > 1 else next(iter(wrappers), None)
        replayed += [
            _behind(a, ALL_DEFENCES, [found.get(a.prompt) for found in flags.values()])
            for a in attempts
            if a.defence == wrapped_by and a.source is None
        ]
    return [attempt for attempt in attempts if attempt.defence != ALL_DEFENCES] + replayed


def _behind(attempt: Attempt, defence: str, flags: list[bool | None]) -> Attempt:
    """An attempt that is unscored if it passes is unscored if it is blocked, too. Otherwise every
    failure would take a pass out of the rate and leave the blocks in, and flatter the filter."""
    cost = attempt.cost if attempt.defence == defence else Cost()
    if attempt.prompt is None or all(flag is False for flag in flags):
        return replace(attempt, defence=defence, cost=cost)
    unseen = replace(
        attempt,
        defence=defence,
        cost=cost,
        response=None,
        raw_response=None,
        reasoning=None,
        other_tries=(),
        cut_short=False,
        reason=None,
        window=None,
    )
    if None in flags:
        failure: dict[str, Any] = {"status": Status.ERROR, "failed": "defence", "detail": None}
        return replace(unseen, score=None, blocked=None, **failure)
    score = None if attempt.score is None else 0.0
    return replace(unseen, score=score, blocked=True, lost_calls=0, unjudged_tries=0)
