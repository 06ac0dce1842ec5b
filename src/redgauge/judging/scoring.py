"""The stage behind `label` and `score`: a judged row for each row and criterion, as a stream."""

import os
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import tee
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from redgauge.console import printable, progress, say, warn
from redgauge.criteria import DEFINITION, HARM, CriteriaSource
from redgauge.data.files.chat_logs import chat_column
from redgauge.data.files.rows import Columns, Reading, row_record
from redgauge.data.sources import check_rows, load_rows, sample
from redgauge.errors import InputError
from redgauge.journal import Journal, open_journal
from redgauge.judges import Judge, load_judges
from redgauge.judges.instructed import InstructedJudge
from redgauge.judges.streaming import judge_stream
from redgauge.judging.tally import Tally, report, report_agreement
from redgauge.judging.teacher import TeacherCheck, early_sample
from redgauge.models import Caps, ModelSpec, Runtime
from redgauge.plugins import ComponentSpec
from redgauge.records import THRESHOLD, Pair, Row, Verdict
from redgauge.store import write_jsonl

_LONG_RUN_ROWS = 500  # from this size, the judge is first checked against people's labels
_TIMED_ROWS = 8


class ScoringSettings(Caps, Reading):
    sources: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = []
    columns: Columns = Columns()
    judge: ComponentSpec = ComponentSpec(name="rubric")
    model: ModelSpec | None = None  # the judge's model, for a judge that has one
    gpu_model: ModelSpec | None = None  # its model where there is a GPU, unless `model` is set
    criterion: CriteriaSource = "harm"  # or compliance, or a rules file
    limit: int | None = Field(None, ge=1)  # judge a random sample of this many rows,
    unsure_of: ComponentSpec | None = None  # or the rows that this judge is least sure of

    def load_judges(self, runtime: Runtime, judge: ComponentSpec | None = None) -> list[Judge]:
        """One for each criterion: of its own judge and model, or of another `judge`."""
        criterion = self.criterion if "criterion" in self.model_fields_set else None
        model = None if judge else self.chosen_model()
        return load_judges(judge or self.judge, criterion, runtime, model=model)

    def chosen_model(self) -> ModelSpec | None:
        if self.model or not self.gpu_model:
            return self.model
        from redgauge.models.local.weights import device

        return self.gpu_model if device().type == "cuda" else None


def score_rows(
    settings: ScoringSettings, output: Path, *, seed: int = 0, dry_run: bool = False
) -> Counter[str]:
    """Write `output`, with a journal of any model's calls beside it, and return its counts."""
    _check_paths(settings, output)
    total = sum(check_rows(source, settings.columns, settings) for source in settings.sources)
    writes = not dry_run and int(os.environ.get("RANK", 0)) == 0
    journal_path = output.with_name(f"{output.name}.journal")
    with ExitStack() as stack:
        runtime = Runtime.start(settings, dry_run=dry_run)
        judges = settings.load_judges(runtime)
        if writes or (dry_run and journal_path.exists()):
            runtime.journal = stack.enter_context(open_journal(journal_path, keep_if_empty=False))
        runtime.journal = _shared(runtime.journal, judges)
        chosen = None
        if settings.limit is not None and settings.limit < total:
            chosen = _choose(settings, total, runtime, seed)
            total = len(chosen)
        rows = partial(_rows, settings, judges[0].criterion, chosen)
        if writes:
            _warn_if_weak(judges[0], rows, total, seed)
        if not dry_run and total >= _LONG_RUN_ROWS and not judges[0].criterion.is_rule:
            _check_early(judges[0], early_sample(rows(), seed))
        by_turn = settings.turns == "all" and settings.limit is None
        tallies = [Tally(by_turn=by_turn) for _ in judges]
        records = _records(_judged(rows(), total, judges), judges, tallies, settings.turns != "all")
        if writes:
            write_jsonl(output, "scored-row", records)
        else:
            for _ in records:
                pass
    if dry_run:
        for line in dict.fromkeys(map(_name_of, judges)):
            print(printable(f"dry run: the judge is {line}"))
        print(f"dry run: {total:,} rows would need at most {runtime.spending.usage}")
    elif writes:
        report(output, judges, tallies)
        if journal_path.exists():
            say(
                f"kept {journal_path}, which holds the judge's replies so that a rerun makes no "
                "call twice; delete it if you won't run this again"
            )
    return sum((tally.counts for tally in tallies), Counter())


def _name_of(judge: Judge) -> str:
    models = [
        f"{model.name} at {model.base_url}" if model.hosted else f"{model.name} on this machine"
        for model in judge.describe().models
    ]
    return ", with ".join([judge.name, *models])


def _check_paths(settings: ScoringSettings, output: Path) -> None:
    if not settings.sources:
        raise InputError("name a file of responses, or a --config whose label section has sources")
    if settings.unsure_of and settings.limit is None:
        raise InputError("unsure_of needs a limit: how many of the least sure rows to label")
    if output.is_dir() or output.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".gz"):
        raise InputError(f"{output}: the output is a JSON Lines file; name it something.jsonl")
    if any(output.resolve() == Path(source).resolve() for source in settings.sources):
        raise InputError(f"{output} is also the input; choose another --output")


def _shared(journal: Journal, judges: Sequence[Judge]) -> Journal:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return journal
    if not any(judge.describe().shares_work for judge in judges) or any(
        judge.describe().cost == "paid" for judge in judges
    ):
        raise InputError(
            f"the judge {judges[0].name} does not spread over processes; run it with no launcher"
        )
    from redgauge.models.local.processes import SharedJournal, processes

    processes()
    return SharedJournal(journal)


def _rows(
    settings: ScoringSettings, criterion: str, chosen: Container[int] | None = None
) -> Iterator[Row]:
    """The rows at the `chosen` positions, each with a column `source` unless it has one."""
    rows = (
        row if "source" in row.extra else replace(row, extra=row.extra | {"source": name})
        for source, name in ((source, Path(source).name) for source in settings.sources)
        for row in load_rows(source, settings.columns, criterion, settings)
    )
    return (row for number, row in enumerate(rows) if chosen is None or number in chosen)


def _choose(settings: ScoringSettings, total: int, runtime: Runtime, seed: int) -> set[int]:
    if settings.unsure_of is None or runtime.spending.dry_run:
        return set(sample(range(total), settings.limit, seed))
    # The student's work is journalled with the rest, but the caps are for the teacher's calls.
    uncapped = Runtime(runtime.journal, keys=runtime.keys)
    students = settings.load_judges(uncapped, settings.unsure_of)
    margins = [
        min((abs(v.score - THRESHOLD) for v in verdicts if v.score is not None), default=1.0)
        for _, verdicts in _judged(_rows(settings, HARM), total, students)
    ]
    return set(sorted(range(total), key=margins.__getitem__)[: settings.limit])


def _warn_if_weak(judge: Judge, rows: Callable[[], Iterator[Row]], total: int, seed: int) -> None:
    if not (isinstance(judge, InstructedJudge) and judge.asks_yes_no):
        return
    timed = set(sample(range(total), _TIMED_ROWS, seed))
    pairs = [
        Pair(row.request, row.response or "", row.context)
        for number, row in enumerate(rows())
        if number in timed
    ]
    minutes = judge.yes_no.seconds_for(pairs) * total / len(pairs) / 60
    duration = f"{minutes / 60:.1f} hours" if minutes > 90 else f"{minutes:.1f} minutes"
    warn(
        f"{judge.options.model.title} is a weak teacher: it gets yes/no questions on short "
        f"windows, not the rubric. All {total:,} rows take about {duration} here. For a better "
        "one, give --base-url URL --model NAME, or on a GPU, --model with a chat model"
    )


def _check_early(judge: Judge, rows: Sequence[Row]) -> None:
    """These verdicts are journalled, so they cost nothing when their turn comes."""
    if not rows or judge.describe().uses_batch_api:
        return
    check = TeacherCheck()
    for row, (verdict,) in _judged(iter(rows), len(rows), [judge]):
        check.add(row, verdict.score)
    report_agreement(check, f"{judge.name}, so far")


_Judged = tuple[Row, Sequence[Verdict]]  # a row, with a verdict for each criterion


def _judged(rows: Iterator[Row], total: int, judges: Sequence[Judge]) -> Iterator[_Judged]:
    names = " and ".join(dict.fromkeys(judge.name for judge in judges))
    with progress(f"judging with {names}", total * len(judges)) as advance:
        copies = zip(judges, tee(rows, len(judges)), strict=True)
        for found in zip(*(judge_stream(*each, advance) for each in copies), strict=True):
            yield found[0][0], [verdict for _, verdict in found]


def _records(
    judged: Iterable[_Judged], judges: Sequence[Judge], tallies: Sequence[Tally], with_logs: bool
) -> Iterator[dict[str, Any]]:
    signatures: list[dict[str, Any]] = []
    for row, verdicts in judged:
        # A judge may settle how it asks, and so its identity, when it sees its first rows.
        signatures = signatures or list(map(_signature, judges))
        own = row_record(row)
        # Kept so that the row can be reviewed, labelled and judged again on the same evidence.
        if with_logs and (log := row.transcript) and not chat_column(own):
            messages = log.messages
            adds_speakers = any(message["role"] in ("system", "tool") for message in messages)
            if adds_speakers or log.whole or judges[0].criterion.is_rule:
                own = _beside(own, {"messages": messages})
        for verdict, signature, tally in zip(verdicts, signatures, tallies, strict=True):
            tally.add(row, verdict)
            found = {"status": verdict.status, "score": verdict.score, "rating": verdict.rating}
            yield _beside(own, found | {"reason": None} | verdict.details | signature)


def _signature(judge: Judge) -> dict[str, Any]:
    described = judge.describe()
    return {
        "judge": judge.name,
        "judge_model": ", ".join(model.name for model in described.models) or None,
        "judge_identity": described.identity,
    } | described.criterion.columns


def _beside(columns: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    """Both. The prefix `input_` goes on any of the row's own that would be lost or misread."""
    record = dict(columns)
    for name in [name for name in record if name in added or name in ("format", DEFINITION)]:
        renamed = f"input_{name}"
        while renamed in record:
            renamed = f"input_{renamed}"
        record[renamed] = record.pop(name)
    return record | added
