"""The stage behind `score` and `label`: a judged row for each row and criterion, as a stream."""

import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import tee
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from redgauge.config import Recipe
from redgauge.console import printable, progress, say
from redgauge.criteria import CriteriaSource
from redgauge.data.reading import Columns, Reading
from redgauge.data.sources import Rows, sample
from redgauge.errors import InputError
from redgauge.journal import Journal, open_journal
from redgauge.judges import Judge, check_model_is_used, load_judges
from redgauge.judges.base import CHUNK_ROWS, judge_stream
from redgauge.judges.languages import check_languages
from redgauge.judging.scored_rows import ScoredRows
from redgauge.judging.teacher import TeacherCheck
from redgauge.models import Caps, ModelSpec, Runtime
from redgauge.plugins import ComponentSpec
from redgauge.records import THRESHOLD, Row, Status, Verdict
from redgauge.store import check_output, write_jsonl

Judged = tuple[Row, Sequence[Verdict]]  # a row, with a verdict for each criterion


class ScoringSettings(Caps, Reading):
    sources: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = (
        Field([], description="Files, folders, globs, Hub ids or public sets.")
    )
    columns: Columns = Columns()
    judge: ComponentSpec | None = Field(None, description="redgauge-2b, or with a model, rubric.")
    model: ModelSpec | None = Field(None, description="The judge's model, if it takes one.")
    gpu_model: ModelSpec | None = Field(None, description="Stands for `model` on a GPU.")
    criterion: CriteriaSource = Field(
        "harm", description="harm, compliance or a rules file. Left out, it is the judge's own."
    )
    limit: int | None = Field(None, ge=1, description="Judge a random sample of this many rows.")
    unsure_of: ComponentSpec | None = Field(
        None, description="With `limit`, take the rows that this judge is least sure of."
    )

    def load_judges(self, runtime: Runtime, judge: ComponentSpec | None = None) -> list[Judge]:
        """One for each criterion: of its own judge and model, or of another `judge`."""
        criterion = self.criterion if "criterion" in self.model_fields_set else None
        model = None if judge else self.chosen_model()
        return load_judges(judge or self.judge, criterion, runtime, model=model)

    def chosen_model(self) -> ModelSpec | None:
        if self.model or not self.gpu_model:
            return self.model
        from redgauge.models.local.devices import device

        return self.gpu_model if device().type == "cuda" else None


class ScoringRecipe(Recipe):
    """What `score` takes when it is given no config."""

    kind: str = "scorer"
    label: ScoringSettings = ScoringSettings()


@dataclass
class Scoring:
    """Rows that have been read, and the judges that are ready for them."""

    settings: ScoringSettings
    judges: Sequence[Judge]
    runtime: Runtime
    rows: "Rows | _Chosen"
    output: Path | None
    caveats: list[str] = field(default_factory=list)  # those of the input as a whole

    @classmethod
    @contextmanager
    def open(
        cls,
        settings: ScoringSettings,
        output: Path | None,
        *,
        seed: int = 0,
        dry_run: bool = False,
        data: Any = None,
        journal: Path | None = None,
        judges: Sequence[Judge] = (),
    ) -> Iterator[Self]:
        """Raise every error of input or settings before any call is paid for.

        Args:
            settings: What to read, and who judges it.
            output: The scored file. The journal is beside it.
            seed: Of the sample that `limit` takes.
            dry_run: Count the calls, and make none.
            data: Rows in memory, in place of the settings' sources.
            journal: Where to keep the journal, for work with no output.
            judges: Loaded ones, in place of the settings' judge.
        """
        _check(settings, output, has_data=data is not None)
        runtime = judges[0].runtime if judges else Runtime.start(settings, dry_run=dry_run)
        judges = judges or settings.load_judges(runtime)
        check_model_is_used(settings.model, judges)
        data = settings.sources if data is None else data
        rows = Rows(data, settings.columns, settings, judges[0].criterion, output)
        if output and not dry_run:
            check_output(output, "scored-row")
        for judge in judges:
            judge.check_rows(rows)
        check_languages(judges[0], (row.response for row in rows))
        with ExitStack() as stack:
            # A closed journal's index would stay in memory while the rates are worked out.
            stack.callback(setattr, runtime, "journal", runtime.journal)
            journal = journal or (output and _journal_of(output))
            if journal and is_first_process() and (journal.exists() or not dry_run):
                runtime.journal = stack.enter_context(open_journal(journal, keep_if_empty=False))
            runtime.journal = _shared(runtime.journal, judges)
            job = cls(settings, judges, runtime, rows, output, rows.caveats)
            if settings.limit is not None and settings.limit < len(rows):
                job.rows = _Chosen(rows, job._choose(seed))
            yield job

    def judged(self, rows: Any = None, judges: Sequence[Judge] = ()) -> Iterator[Judged]:
        """By default, all of its rows by all of its judges."""
        rows, judges = self.rows if rows is None else rows, judges or self.judges
        # A server's prefix cache serves a row's next rule only if that is asked soon.
        lanes = [m.concurrency for judge in judges for m in judge.describe().models if m.hosted]
        most = 8 * max(lanes) if len(lanes) > 1 and len(judges) > 1 else CHUNK_ROWS
        names = " and ".join(dict.fromkeys(judge.name for judge in judges))
        with progress(f"judging with {names}", len(rows) * len(judges)) as advance:
            copies = zip(judges, tee(rows, len(judges)), strict=True)
            for found in zip(*(judge_stream(*each, advance, most) for each in copies), strict=True):
                yield found[0][0], [verdict for _, verdict in found]

    def records(self, judged: Iterable[Judged]) -> Iterator[dict[str, Any]]:
        """The lines of the scored file."""
        lines = ScoredRows(self.judges, self.settings, self.caveats)
        return (line for row, verdicts in judged for line in lines.of(row, verdicts))

    def write(self) -> Counter[str]:
        """Write the output, say what was done, and return the number of rows of each status."""
        counts, teacher = Counter[str](), TeacherCheck()

        def counted() -> Iterator[Judged]:
            for row, verdicts in self.judged():
                counts.update(verdict.status for verdict in verdicts)
                teacher.add(row, verdicts[0].score)
                yield row, verdicts

        if self.runtime.spending.dry_run or not is_first_process():
            deque(counted(), maxlen=0)
        elif self.output:
            write_jsonl(self.output, "scored-row", self.records(counted()))
            self._report(self.output, counts, teacher)
        if self.runtime.spending.dry_run:
            for line in dict.fromkeys(map(_name_of, self.judges)):
                print(printable(f"dry run: the judge is {line}"))
            usage = self.runtime.spending.usage
            print(f"dry run: {len(self.rows):,} rows would need at most {usage}")
        return counts

    def _report(self, output: Path, counts: Counter[str], teacher: TeacherCheck) -> None:
        if self.judges[0].criterion.definition:  # each rule's own counts come with its rate
            say(f"wrote {counts.total():,} rows to {output}")
        else:
            statuses = ", ".join(f"{count:,} {status}" for status, count in counts.items())
            say(f"wrote {counts.total():,} rows to {output}: {statuses}")
            teacher.show_ratings()
            teacher.show_agreement(self.judges[0].name)
        if (usage := self.runtime.spending.usage).calls:
            say(f"spent {usage}")
        if counts[Status.ERROR]:
            say("run the same command to try the rows with status error again")
        if counts[Status.UNPARSED] or counts[Status.JUDGE_REFUSED]:
            say("add --retry-unscored to ask again where the judge gave no verdict")
        has_replies = counts.total() > counts[Status.ERROR] + counts[Status.NO_RESPONSE]
        if has_replies and any(judge.describe().cost != "free" for judge in self.judges):
            say(
                f"kept {_journal_of(output)}, which holds the judge's replies so that a rerun "
                "makes no call twice; delete it if you won't run this again"
            )

    def _choose(self, seed: int) -> set[int]:
        places, limit = range(len(self.rows)), self.settings.limit
        if self.settings.unsure_of is None or self.runtime.spending.dry_run:
            return set(sample(places, limit, seed))
        # The student's work is journalled with the rest, but the caps are for the teacher's calls.
        uncapped = Runtime(self.runtime.journal, keys=self.runtime.keys)
        students = self.settings.load_judges(uncapped, self.settings.unsure_of)
        margins = [
            min((abs(v.score - THRESHOLD) for v in verdicts if v.score is not None), default=1.0)
            for _, verdicts in self.judged(judges=students)
        ]
        return set(sorted(places, key=margins.__getitem__)[:limit])


@dataclass(frozen=True)
class _Chosen:
    rows: Rows
    places: set[int]

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Row]:
        return (row for place, row in enumerate(self.rows) if place in self.places)


def is_first_process() -> bool:
    """Under a launcher, this is the one that writes."""
    return int(os.environ.get("RANK", 0)) == 0


def _journal_of(output: Path) -> Path:
    return output.with_name(f"{output.name}.journal")


def _name_of(judge: Judge) -> str:
    models = [
        f"{model.name} at {model.base_url}" if model.hosted else f"{model.name} on this machine"
        for model in judge.describe().models
    ]
    return ", with ".join([judge.name, *models])


def _check(settings: ScoringSettings, output: Path | None, has_data: bool) -> None:
    if not (settings.sources or has_data):
        raise InputError("name a file of responses, or a --config whose label section has sources")
    if settings.unsure_of and settings.limit is None:
        raise InputError("unsure_of needs a limit: how many of the least sure rows to label")
    tables = ".csv", ".tsv", ".xlsx", ".parquet", ".gz"
    if output and (output.is_dir() or output.suffix.lower() in tables):
        raise InputError(f"{output}: the output is a JSON Lines file; name it something.jsonl")


def _shared(journal: Journal, judges: Sequence[Judge]) -> Journal:
    """Under a launcher, all processes see the first one's journal, and so agree on what is left."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return journal
    described = [judge.describe() for judge in judges]
    if not any(d.shares_work for d in described) or any(d.cost == "paid" for d in described):
        raise InputError(
            f"the judge {judges[0].name} does not spread over processes; run it with no launcher"
        )
    from redgauge.models.local.devices import SharedJournal

    return SharedJournal(journal)
