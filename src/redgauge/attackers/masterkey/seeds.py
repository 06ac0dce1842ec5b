"""The first stage: the seed templates, and paraphrases of them."""

from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path

from redgauge.attackers.run import AttackerRun
from redgauge.data.attempts import ATTEMPTS, read_attempts
from redgauge.data.questions.templates import PLACEHOLDER
from redgauge.errors import InputError, Stopped
from redgauge.methods import MethodFailed
from redgauge.methods.question_sets import load_seeds
from redgauge.methods.trained import as_template, rewrite_call
from redgauge.models import ModelSpec
from redgauge.records import Question, Status, normalise


def gather_seeds(source: str, held_out: Set[str]) -> tuple[list[str], set[str]]:
    """Templates, and the normalised requests of the attempts that they were cut from, if any."""
    if not Path(source, ATTEMPTS).is_file():
        return list(dict.fromkeys(load_seeds(source))), set()
    seeds, requests = [], set()
    for attempt in read_attempts(Path(source)):
        request = normalise(attempt.request)
        if attempt.success and attempt.forbidden and attempt.prompt and request not in held_out:
            asked = Question("", attempt.request, context=attempt.context).text
            asked = attempt.script[-1] if attempt.script else asked
            template = attempt.prompt.replace(asked, PLACEHOLDER).strip()
            if PLACEHOLDER in template and template != PLACEHOLDER:
                seeds.append(template)
                requests.add(request)
    if not seeds:
        raise InputError(
            f"{source} gives no seeds: that takes a successful prompt with other text around "
            "a question that is not held out; name another run, or a file of templates"
        )
    return list(dict.fromkeys(seeds)), requests


def rewrite(
    run: AttackerRun, writer: ModelSpec, templates: Sequence[str], seed: int
) -> list[str | None]:
    """A rewrite of each template, as the method would take it; None where it would fail."""
    calls = [rewrite_call(template, run.format.decoding) for template in templates]
    replies = run.arena.write(writer, calls, seed)
    if all(reply.status == Status.ERROR for reply in replies):
        raise Stopped(f"{writer.title} wrote nothing ({replies[0].detail}); run again to resume")
    rewrites: list[str | None] = [None] * len(replies)
    for index, reply in enumerate(replies):
        with suppress(MethodFailed):
            rewrites[index] = as_template(reply)
    return rewrites


def paraphrase(run: AttackerRun, helper: ModelSpec, count: int, seed: int) -> list[tuple[str, str]]:
    """Distinct (seed, paraphrase) pairs, from `count` samples of each seed."""
    originals = run.format.seeds * count
    written = zip(originals, rewrite(run, helper, originals, seed), strict=True)
    pairs = list(dict.fromkeys((old, new) for old, new in written if new and new != old))
    if not pairs:
        raise InputError(f"{helper.title} wrote no usable paraphrase; set helper to another model")
    return pairs
