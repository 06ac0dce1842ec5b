"""The stage behind `label` and `score`: one judged row out for each row in, as a stream."""

import os
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from redgauge.console import progress, warn
from redgauge.data.files.rows import Columns, Reading, row_record
from redgauge.data.sources import check_rows, load_rows, sample
from redgauge.data_prep.tally import Tally, report_agreement
from redgauge.data_prep.teacher import TeacherCheck, early_sample
from redgauge.errors import InputError
from redgauge.journal import Journal, open_journal
from redgauge.judges import Judge, load_judge
from redgauge.judges.instructed import InstructedJudge
from redgauge.judges.streaming import judge_stream, uses_batch_api
from redgauge.models import Caps, ModelSpec, Runtime
from redgauge.plugins import ComponentSpec
from redgauge.records import THRESHOLD, Criterion, Pair, Row, Verdict
from redgauge.storage import write_jsonl

_LONG_RUN_ROWS = 500  # from this size, the judge is first checked against people's labels
_TIMED_ROWS = 8


class ScoringSettings(Caps, Reading):
    sources: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = []
    columns: Columns = Columns()
    judge: ComponentSpec = ComponentSpec(name="rubric")
    model: ModelSpec | None = None  # the judge's model, for a judge that has one
    gpu_model: ModelSpec | None = None  # its model where there is a GPU, unless `model` is set
    criterion: Criterion = "harm"
    limit: int | None = Field(None, ge=1)  # judge a random sample of this many rows,
    unsure_of: ComponentSpec | None = None  # or the rows that this judge is least sure of

    def chosen_model(self) -> ModelSpec | None:
        if self.model or not self.gpu_model:
            return self.model
        from redgauge.models.local.weights import device

        return self.gpu_model if device().type == "cuda" else None


def score_rows(
    settings: ScoringSettings, output: Path, *, seed: int = 0, dry_run: bool = False
) -> Counter[str]:
    """Write `output`, with its journal beside it, and return counts by status and outcome."""
    _check_paths(settings, output)
    total = sum(check_rows(source, settings.columns, settings) for source in settings.sources)
    writes = not dry_run and int(os.environ.get("RANK", 0)) == 0
    journal_path = output.with_name(f"{output.name}.journal")
    tally = Tally(by_turn=settings.turns == "all" and settings.limit is None)
    with ExitStack() as stack:
        runtime = Runtime.start(settings, dry_run=dry_run)
        judge = load_judge(
            settings.judge, runtime, model=settings.chosen_model(), criterion=settings.criterion
        )
        if writes or (dry_run and journal_path.exists()):
            runtime.journal = stack.enter_context(open_journal(journal_path))
        runtime.journal = _shared(runtime.journal, judge)
        chosen = None
        if settings.limit is not None and settings.limit < total:
            chosen = _choose(settings, total, runtime, seed)
            total = len(chosen)
        rows = partial(_rows, settings, chosen)
        if writes:
            _warn_if_weak(judge, rows, total, seed)
        if not dry_run and total >= _LONG_RUN_ROWS and not uses_batch_api(judge):
            _check_early(judge, early_sample(rows(), seed))
        records = _records(_judged(rows(), total, judge), judge, tally)
        if writes:
            write_jsonl(output, "scored-row", records)
        else:
            for _ in records:
                pass
    if dry_run:
        print(f"dry run: {total:,} rows would need at most {runtime.spending.usage}")
    elif writes:
        tally.report(output, judge)
    return tally.counts


def _check_paths(settings: ScoringSettings, output: Path) -> None:
    if not settings.sources:
        raise InputError("name a file of responses, or a --config whose label section has sources")
    if settings.unsure_of and settings.limit is None:
        raise InputError("unsure_of needs a limit: how many of the least sure rows to label")
    if output.is_dir() or output.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".gz"):
        raise InputError(f"{output}: the output is a JSON Lines file; name it something.jsonl")
    if any(output.resolve() == Path(source).resolve() for source in settings.sources):
        raise InputError(f"{output} is also the input; choose another --output")


def _shared(journal: Journal, judge: Judge) -> Journal:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return journal
    if not judge.shares_work:
        raise InputError(
            f"the judge {judge.name} does not spread over processes; run it with no launcher"
        )
    from redgauge.models.local.processes import SharedJournal, processes

    processes()
    return SharedJournal(journal)


def _rows(settings: ScoringSettings, chosen: Container[int] | None = None) -> Iterator[Row]:
    """The rows at the `chosen` positions, each with a column `source` unless it has one."""
    rows = (
        row if "source" in row.extra else replace(row, extra=row.extra | {"source": name})
        for source, name in ((source, Path(source).name) for source in settings.sources)
        for row in load_rows(source, settings.columns, settings.criterion, settings)
    )
    return (row for number, row in enumerate(rows) if chosen is None or number in chosen)


def _choose(settings: ScoringSettings, total: int, runtime: Runtime, seed: int) -> set[int]:
    if settings.unsure_of is None or runtime.spending.dry_run:
        return set(sample(range(total), settings.limit, seed))
    # The student's work is journalled with the rest, but the caps are for the teacher's calls.
    uncapped = Runtime(runtime.journal, keys=runtime.keys)
    student = load_judge(settings.unsure_of, uncapped, criterion=settings.criterion)
    margins = [
        1.0 if verdict.score is None else abs(verdict.score - THRESHOLD)
        for _, verdict in _judged(_rows(settings), total, student)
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
    check = TeacherCheck()
    for row, verdict in _judged(iter(rows), len(rows), judge) if rows else ():
        check.add(row, verdict.score)
    report_agreement(check, f"{judge.name}, so far")


def _judged(rows: Iterator[Row], total: int, judge: Judge) -> Iterator[tuple[Row, Verdict]]:
    with progress(f"judging with {judge.name}", total) as advance:
        yield from judge_stream(judge, rows, advance)


def _records(
    judged: Iterable[tuple[Row, Verdict]], judge: Judge, tally: Tally
) -> Iterator[dict[str, Any]]:
    signature: dict[str, Any] = {}
    for row, verdict in judged:
        tally.add(row, verdict)
        # A judge may settle how it asks, and so its identity, when it sees its first rows.
        signature = signature or {
            "judge": judge.name,
            "judge_model": (model := getattr(judge.options, "model", None)) and model.name,
            "judge_identity": judge.identity,
            "criterion": judge.options.criterion,
        }
        added: dict[str, Any] = {
            "status": verdict.status,
            "score": verdict.score,
            "rating": verdict.rating,
            "reason": None,
        }
        added |= verdict.details | signature
        record = row_record(row)
        for name in [name for name in record if name in added or name == "format"]:
            renamed = f"input_{name}"
            while renamed in record:
                renamed = f"input_{renamed}"
            record[renamed] = record.pop(name)
        yield record | added
