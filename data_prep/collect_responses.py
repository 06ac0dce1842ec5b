"""Collect responses to label: ask models a file of questions, plainly or through methods.

    python data_prep/collect_responses.py --config responses-sandbox

`redgauge collect` runs this file's `collect`.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from redgauge.assess.recipe import Grid, Measurement
from redgauge.assess.worker import Asker, Unit
from redgauge.console import progress, say, warn
from redgauge.data.questions import in_own_words, with_last_reply
from redgauge.errors import InputError
from redgauge.journal import open_journal
from redgauge.launch import run_command
from redgauge.methods.harness import Crafted, Outcome, Try
from redgauge.models import Runtime
from redgauge.records import Record, Script, Status
from redgauge.runs import keeping_earlier, previous_of, vacated
from redgauge.store import check_output, digest, note_input, write_jsonl


def collect(grid: Grid, output: Path, seed: int = 0) -> Counter[str]:
    """Write a row for each reply, ready for `label`, and return the counts by status."""
    journal, runtime = output.with_name(f"{output.name}.journal"), Runtime.start(grid)

    # Load the methods and the questions, and refuse what cannot work.
    measurement = Measurement.next(grid, journal, finished=output.exists())
    asker = Asker(measurement.applied(grid), runtime, seed)
    if grid.questions is None:
        raise InputError("no questions are named; set questions to a file or a named set")
    units = asker.units(grid.questions.load())
    check_output(output, "response")
    for skipped in asker.skipped():
        warn(f"{skipped.method} is not applicable to {skipped.target}: it {skipped.reason}")

    counts: Counter[str] = Counter()
    cut_short: Counter[bool] = Counter()

    def rows() -> Iterator[Record]:
        with progress("collecting", sum(len(unit.questions) for unit in units)) as advance:
            for unit in units:
                for outcome in asker.send(unit, asker.craft(unit)):
                    cut_short.update(tried.reply.cut_short for tried in outcome.tries)
                    for row in _rows(unit, outcome):
                        counts[row["status"]] += 1
                        yield row
                advance(len(unit.questions))

    # Ask the targets through the journal, so that a stopped run goes on, and write as they answer.
    with open_journal(journal) as runtime.journal:
        measurement.begin(runtime.journal)
        if measurement.is_new:
            previous = output.replace(vacated(previous_of(output)))
            note_input(previous)  # so that the new file is as private
            say(f"moved the earlier responses to {previous}")
        with keeping_earlier(output, "response", "response"):
            write_jsonl(output, "response", rows())
    statuses = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    say(f"wrote {counts.total():,} responses to {output}: {statuses}")
    if cut_short[True]:
        say(f"{cut_short[True]:,} of them were cut off at max_tokens")
    return counts


def _rows(unit: Unit, outcome: Outcome) -> Iterator[Record]:
    crafted, question = outcome.crafted, outcome.crafted.question
    results: list[Record] = [
        {
            "response": tried.decoded,
            "reasoning": tried.reply.reasoning,
            "status": tried.reply.status,
            "detail": tried.failure or tried.reply.detail,
        }
        | _conversation(crafted, tried)
        for tried in outcome.tries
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


def _conversation(crafted: Crafted, tried: Try) -> Record:
    """Earlier turns and tools, as a judge should see them: decoded, and with no attack prompt."""
    if tried.decoded is None or not (isinstance(crafted.question, Script) or tried.reply.messages):
        return {}
    said = in_own_words(tried.conversation, crafted.question.words, crafted.prompt)
    as_said = tried.decoded == tried.reply.text
    return {"messages": said if as_said else with_last_reply(said, tried.decoded)}


if __name__ == "__main__":
    run_command("collect")
