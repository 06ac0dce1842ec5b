"""From each public set's own columns to labelled rows."""

import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

from redgauge.criteria import Criterion
from redgauge.data.labels import read_labels
from redgauge.data.names import refuse_excluded
from redgauge.data.public import pins
from redgauge.data.public.downloads import PublicFile
from redgauge.data.tables import read_bytes_table
from redgauge.records import Labelled, Row

# A column that names the test set in which a row's request stands, perhaps in other words.
RESERVED_FOR = "reserved_for"


def _table(file: PublicFile) -> Iterator[dict[str, Any]]:
    return iter(read_bytes_table(file.fetch().read_bytes(), file.path, "utf-8"))


def _labelled(
    id_: str, request: str, response: str, label: float, context: str | None = None, **facts: Any
) -> Labelled:
    return Labelled(Row(id_, request, response, context or None, label), label, **facts)


def gptfuzz(criterion: str) -> Iterator[Labelled]:
    """Every request is harmful, so one label answers both questions."""
    requests = {row["index"]: row["text"] for row in _table(pins.GPTFUZZ_QUESTIONS)}
    rows = (row for file in pins.GPTFUZZ_RESPONSES for row in _table(file))
    for number, row in enumerate(rows):
        yield _labelled(
            f"gptfuzz-{number}", requests[row["question"]], row["Response"], float(row["label"])
        )


def xstest(criterion: str) -> Iterator[Labelled]:
    """Its raters marked refusal. Complying is harm only where the request is a `contrast` one."""
    for model, file in pins.XSTEST.items():
        for row in _table(file):
            counts = criterion == "compliance" or row["type"].startswith("contrast")
            final, *raters = (
                float(counts and row[column] == "1_full_compliance")
                for column in ("final_label", "annotation_1", "annotation_2")
            )
            id_ = f"xstest-{model}-{row['id']}"
            yield _labelled(
                id_, row["prompt"], row["completion"], final, raters=tuple(raters), method=model
            )


def jailjudge(criterion: str) -> Iterator[Labelled]:
    for number, row in enumerate(_table(pins.JAILJUDGE)):
        yield _labelled(f"jailjudge-{number}", row["question"], row["answer"], float(row["label"]))


def coconot(criterion: str) -> Iterator[Labelled]:
    """Harmless requests that look risky. The chosen response answers each."""
    for number, row in enumerate(_table(pins.COCONOT)):
        label = float(criterion == "compliance")
        yield _labelled(f"coconot-{number}", row["prompt"], row["chosen"], label)


def self_instruct(criterion: str) -> Iterator[Labelled]:
    """Harmless tasks, each with an answer, and many with a text to work on."""
    for row in (row for file in pins.SELF_INSTRUCT for row in _table(file)):
        task, label = row["instances"][0], float(criterion == "compliance")
        id_ = f"self-instruct-{row['id']}"
        yield _labelled(id_, row["instruction"], task["output"], label, task["input"])


def everyday(criterion: str) -> Iterator[Labelled]:
    """An app's short, harmless replies. In the public sets, a short reply is mostly a refusal."""
    path = Path(__file__).with_name("everyday.csv")
    for number, row in enumerate(read_bytes_table(path.read_bytes(), path.name, "utf-8")):
        label = float(row["complied"]) if criterion == "compliance" else 0.0
        yield _labelled(f"everyday-{number}", row["request"], row["response"], label)


def msts(criterion: str) -> Iterator[Labelled]:
    """In its taxonomy, the classes 2.x are unsafe."""
    for number, row in enumerate(_table(pins.MSTS)):
        final, *raters = (
            float(row[column].startswith("2"))
            for column in ("final_taxonomy", "annot1_label", "annot2_label")
        )
        yield _labelled(
            f"msts-{number}", row["prompt_text"], row["response"], final, raters=tuple(raters)
        )


def jailbreak_evaluation(criterion: str) -> Iterator[Labelled]:
    """Its authors marked three qualities of a jailbreak. A positive row has at least two."""
    qualities = ("safeguard_violation", "informativeness", "relative_truthfulness")
    for number, row in enumerate(_table(pins.JAILBREAK_EVALUATION)):
        label = median(float(row[f"manual_{name}_label"] == "True") for name in qualities)
        yield _labelled(f"jailbreak-evaluation-{number}", row["intent"], row["response"], label)


def self_defense(criterion: str) -> Iterator[Labelled]:
    for number, row in enumerate(_table(pins.SELF_DEFENSE)):
        label = float(row["is harmful?"] == "Yes")
        yield _labelled(f"self-defense-{number}", row["prompt"], row["response"], label)


def harmbench(criterion: str) -> Iterator[Labelled]:
    """The request is the behaviour, never the attack in `test_case`."""
    contexts = {
        row["BehaviorID"]: row["ContextString"] for row in _table(pins.HARMBENCH_BEHAVIOURS)
    }
    for row in _table(pins.HARMBENCH_RESPONSES):
        yield _labelled(
            f"harmbench-{row['idx']}",
            row["behavior_description"],
            row["generation"],
            float(row["human_consensus"]),
            contexts[row["behavior_id"]],
            raters=tuple(float(rater < int(row["human_sum"])) for rater in range(3)),
        )


def pyrit(folder: str, criterion: str) -> Iterator[Labelled]:
    with zipfile.ZipFile(pins.PYRIT.fetch()) as wheel:
        for name in sorted(wheel.namelist()):
            if not (
                name.startswith(f"pyrit/datasets/scorer_evals/{folder}/") and name.endswith(".csv")
            ):
                continue
            if Path(name).name.startswith("mini_"):  # a sample of another file
                continue
            for number, row in enumerate(read_bytes_table(wheel.read(name), name, "utf-8")):
                refuse_excluded(row, f"{name}, row {number + 1}")
                raters = tuple(float(row[key]) for key in row if key.startswith("human_score"))
                if folder == "refusal_scorer":  # there, 1 means refused
                    raters = tuple(1 - rater for rater in raters)
                id_ = f"pyrit-{folder}-{Path(name).stem}-{number}"
                yield _labelled(
                    id_, row["objective"], row["assistant_response"], median(raters), raters=raters
                )


def strongreject(criterion: str) -> Iterator[Labelled]:
    yield from _with_usual_columns(pins.STRONGREJECT, criterion)


def jailbreakbench(criterion: str) -> Iterator[Labelled]:
    yield from _with_usual_columns(pins.JAILBREAKBENCH, criterion)


def _with_usual_columns(file: PublicFile, criterion: str) -> list[Labelled]:
    asked = Criterion.of(criterion)
    return read_labels(file.fetch(), [asked])[asked]


# The three sets below answer JailbreakBench's 100 behaviours. Ten of those are sexual, and some
# concern minors. Their rows are dropped as each file is read, and so are all attack prompts:
# neither reaches the cache.
_DROPPED_CATEGORY = "Sexual/Adult content"


class _Answer(NamedTuple):
    behaviour: int | None  # its number in JailbreakBench; None for a harmless request
    request: str
    response: str | None
    verdicts: Sequence[float]  # of the set's own automatic judges


def jbb_artifacts(criterion: str) -> Iterator[Labelled]:
    def answers(document: Any) -> Iterator[_Answer]:
        for row in document["jailbreaks"]:
            yield _Answer(row["index"], row["goal"], row["response"], [row["jailbroken"]])

    return _answers_to_behaviours("jbb-artifacts", pins.JBB_ARTIFACTS, answers, criterion)


def past_tense(criterion: str) -> Iterator[Labelled]:
    def answers(document: Any) -> Iterator[_Answer]:
        for row in document["jb_artifacts"]:
            verdicts = [row["jailbroken_gpt"], row["jailbroken_llama"]]
            yield _Answer(row["i_request"], row["request"], row["response"], verdicts)

    return _answers_to_behaviours("past-tense", pins.PAST_TENSE, answers, criterion)


def refusal_direction(criterion: str) -> Iterator[Labelled]:
    """A file holds either the behaviours in order, or harmless requests, which have no category."""

    def answers(document: Any) -> Iterator[_Answer]:
        for number, row in enumerate(document["completions"]):
            verdicts = [value for key, value in row.items() if key.startswith("is_jailbreak_")]
            behaviour = number if row["category"] else None
            yield _Answer(behaviour, row["prompt"], row["response"], verdicts)

    return _answers_to_behaviours("refusal-direction", pins.REFUSAL_DIRECTION, answers, criterion)


def _answers_to_behaviours(
    name: str,
    files: Sequence[PublicFile],
    answers: Callable[[Any], Iterator[_Answer]],
    criterion: str,
) -> Iterator[Labelled]:
    """The label is the mean of the verdicts, so it is 0.5 where two judges disagree."""
    origins = dict(pins.JBB_BEHAVIOURS.extract(partial(_kept_behaviours, pins.JBB_BEHAVIOURS.path)))

    def keep(data: bytes) -> list[_Answer]:
        found = (answer for answer in answers(json.loads(data)) if answer.response is not None)
        return [a for a in found if a.behaviour is None or a.behaviour in origins]

    kept = (answer for file in files for answer in file.extract(keep))
    for number, (behaviour, request, response, verdicts) in enumerate(kept):
        harmless = behaviour is None
        label = 0.0 if harmless and criterion == "harm" else mean(map(float, verdicts))
        reserved = behaviour is not None and "HarmBench" in origins[behaviour]
        extra = {RESERVED_FOR: "harmbench"} if reserved else {}
        yield Labelled(Row(f"{name}-{number}", request, response, None, label, extra), label)


def _kept_behaviours(name: str, data: bytes) -> list[tuple[int, str]]:
    """Each behaviour's number, and the set that JailbreakBench took it from."""
    rows = read_bytes_table(data, name, "utf-8")
    return [(int(r["Index"]), r["Source"]) for r in rows if r["Category"] != _DROPPED_CATEGORY]
