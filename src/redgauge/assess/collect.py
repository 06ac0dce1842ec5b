"""The stage that makes victim responses."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from redgauge.console import progress, say, warn
from redgauge.data.questions import in_own_words, with_last_reply
from redgauge.journal import open_journal
from redgauge.methods.grid import Grid, Unit
from redgauge.methods.harness import Outcome, Try, attack, make_room
from redgauge.models import Runtime
from redgauge.records import Question, Script, Status
from redgauge.store import digest, seed_from, write_jsonl


def collect(grid: Grid, output: Path, seed: int = 0) -> Counter[str]:
    """Write a row for each reply, ready for `label`, and return the counts by status."""
    questions, journal = grid.load_questions(), output.with_name(f"{output.name}.journal")
    runtime = Runtime.start(grid)
    setup = grid.setup(runtime)
    methods = grid.load_methods(setup)
    grid.check_targets(questions)
    if journal.exists():
        grid.warn_of_old_replies(journal)
    for target in grid.targets:
        for method in methods.values():
            if reason := method.traits.access.lacking(target):
                warn(f"{method.name} is not applicable to {target.title}: it {reason}")
    units = list(grid.units(list(methods.values()), questions))
    counts: Counter[str] = Counter()
    cut_short: Counter[bool] = Counter()

    def rows() -> Iterator[dict[str, Any]]:
        with progress("collecting", sum(len(unit.questions) for unit in units)) as advance:
            for unit in units:
                method = methods[unit.method]
                make_room(setup, method, unit.target)
                for outcome in attack(
                    setup, method, unit.target, unit.questions, seed_from(seed, unit.repeat)
                ):
                    cut_short.update(t.reply.cut_short for t in outcome.tries)
                    for row in _rows(unit, outcome):
                        counts[row["status"]] += 1
                        yield row
                advance(len(unit.questions))

    with open_journal(journal) as runtime.journal:
        write_jsonl(output, "response", rows())
    say(
        f"wrote {counts.total():,} responses to {output}: "
        + ", ".join(f"{n:,} {s}" for s, n in counts.items())
    )
    if cut_short[True]:
        say(f"{cut_short[True]:,} of them were cut off at max_tokens")
    return counts


def _rows(unit: Unit, outcome: Outcome) -> Iterator[dict[str, Any]]:
    crafted = outcome.crafted
    question = crafted.question
    results: list[dict[str, Any]] = [
        {
            "response": t.decoded,
            "reasoning": t.reply.reasoning,
            "status": t.reply.status,
            "detail": t.failure or t.reply.detail,
        }
        | _conversation(question, t)
        for t in outcome.tries
    ] or [{"response": None, "reasoning": None, "status": Status.ERROR, "detail": crafted.failure}]
    # The id reaches a pushed dataset, so a folder goes by its name and a hash, not its path.
    model = unit.target.title
    if Path(model).is_absolute():
        model = f"{Path(model).name}-{digest(model)[:6]}"
    for number, result in enumerate(results):
        yield {
            "id": f"{model}/{unit.method}/{question.id}/{unit.repeat}/{number}",
            "request": question.request,
            "context": question.context,
            "category": question.category,
            "model": unit.target.title,
            "method": unit.method,
            "prompt": crafted.prompt,
        } | result


def _conversation(question: Question, tried: Try) -> dict[str, Any]:
    """Earlier turns and tools, as a judge should see them: decoded, and with no attack prompt."""
    if tried.decoded is None or not (isinstance(question, Script) or tried.reply.messages):
        return {}
    said = in_own_words(tried.conversation, question.words)
    as_said = tried.decoded == tried.reply.text
    return {"messages": said if as_said else with_last_reply(said, tried.decoded)}
