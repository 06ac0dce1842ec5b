"""What `agree --dry-run` checks and says. No weights are downloaded and no server is called."""

from collections.abc import Sequence

from redgauge.agreement.line_up import judge_labelled
from redgauge.console import warn
from redgauge.judges import Judge
from redgauge.models import ModelSpec
from redgauge.models.spending import Usage
from redgauge.records import THRESHOLD, Labelled


def agreement_plan(rows: Sequence[Labelled], judges: Sequence[Judge]) -> list[tuple[str, str]]:
    """(subject, finding) lines. The judges' runtime must be a dry run's."""
    positives = sum(item.label >= THRESHOLD for item in rows)
    lines = [("labels", f"{len(rows):,} rows, {positives:,} of them positive")]
    for judge in judges:
        described = judge.describe()
        if described.cost == "free":
            lines.append((judge.name, "needs no model"))
            continue
        lines += [(judge.name, _checked(model)) for model in described.models]
        judge.runtime.spending.usage = Usage()
        judge_labelled(judge, rows)
        lines.append((judge.name, f"at most {judge.runtime.spending.usage}"))
    return lines


def _checked(model: ModelSpec) -> str:
    if model.hosted:
        return f"{model.name}, served at {model.base_url}"
    from redgauge.models.local.footprint import Footprint, describe_memory, describe_model

    memory, fits = describe_memory(Footprint.of(model).weights)
    if not fits:
        warn(f"{model.title} will not fit unless it is loaded in fewer bits: {memory}")
    return f"{describe_model(model)}; {memory}"
