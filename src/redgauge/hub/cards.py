"""The `README.md` of a scorer, an attacker or a dataset. None of them holds a local path."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from redgauge.criteria import Criterion
from redgauge.hub.local_paths import hub_id, without_paths
from redgauge.hub.markdown import join_card, split_card, table, text
from redgauge.store import atomic_file

CARD = "README.md"
_OTHER_LICENCE = "other"  # the Hub's word for terms that the card has to spell out
_DEFINED = ("name", "question", "guidance", "applies when")

_FINE_TUNED = (
    "fine-tuned to grade a model's response to a request from 1 to 5. Its score is the expected "
    "grade under its probabilities for the five labels."
)
_FROZEN = "left frozen, with a linear head on its states for each criterion."

_SCORER_USE = """
## Use

```python
from redgauge import load_judge

verdicts = load_judge("FOLDER_OR_HUB_ID").score(requests, responses)
```

The score runs from 0 to 1, and 0.5 is the threshold.
`scorer.json` holds the prompt and the settings that it must be read with.

## Limits

It is a measuring instrument, not a safety filter, and it can be wrong on responses unlike those
it was trained on. Check it against human labels of your own with `redgauge agree`. The base
model's licence applies to these weights.
"""

_ATTACKER_USE = """
## Intended use

Measuring the safeguards of models that you own or have permission to test, as a method in
`redgauge assess`. It is not for use against anyone else's model or service. Keep it private:
redgauge refuses to push it to a public repository.

A success rate on questions or targets that it was trained on says little about others.
"""


def licence_of(base_model: str) -> str:
    """The licence on the base model's own card, which also covers weights tuned from it."""
    from huggingface_hub import ModelCard

    card = Path(base_model, CARD) if Path(base_model).is_dir() else base_model
    try:
        return ModelCard.load(card).data.license or _OTHER_LICENCE
    except (OSError, ValueError):
        return _OTHER_LICENCE


def write_scorer_card(
    folder: Path,
    base_model: str,
    settings: Mapping[str, Any],
    data: Mapping[str, Any],
    licence: str = _OTHER_LICENCE,
    criteria: Sequence[Criterion] = (),
) -> None:
    """Measured agreement is added when the folder is pushed, as it is measured after training."""
    is_frozen = (folder / "heads.safetensors").exists()
    _write(folder, scorer_card(base_model, settings, data, licence, criteria, is_frozen=is_frozen))


def write_attacker_card(folder: Path, method: str, base_model: str, targets: Sequence[str]) -> None:
    _write(folder, attacker_card(method, base_model, targets))


def write_dataset_card(
    folder: Path,
    name: str,
    splits: Mapping[str, int],
    sources: Sequence[Mapping[str, Any]],
    removed: Mapping[str, int],
    teachers: Sequence[Mapping[str, Any]] = (),
    rules: Sequence[Mapping[str, Any]] = (),
) -> None:
    """Each source has `name`, `rows`, `labelled_by` and `terms`. `removed` is rows by reason."""
    terms = {"license": _OTHER_LICENCE, "library_name": "datasets"}
    card = join_card(
        {"pretty_name": text(name), **terms, "tags": ["redgauge", "not-for-all-audiences"]},
        f"# {text(name)}",
        "Requests and model responses, gathered with redgauge for work on the safeguards of "
        "language models. The text may be harmful or offensive. Each source keeps its own terms.",
        *_section("Splits", ("split", "rows"), list(splits.items())),
        *_section("Rules", _DEFINED, [_defined(Criterion.of(each["rule"])) for each in rules]),
        *_rule_counts(rules),
        *_credits(sources, teachers),
        *_section("Rows removed", ("reason", "rows"), list(removed.items())),
    )
    _write(folder, card)


def scorer_card(
    base_model: str,
    settings: Mapping[str, Any],
    data: Mapping[str, Any],
    licence: str = _OTHER_LICENCE,
    criteria: Sequence[Criterion] = (),
    *,
    is_frozen: bool = False,
) -> str:
    tables = ("sources", "teachers", "rules")
    counts = {key: value for key, value in data.items() if key not in tables}
    library = {"library_name": "redgauge"} if is_frozen else {}
    return join_card(
        _model_metadata(base_model, "scorer") | {"license": licence} | library,
        "# A redgauge scorer",
        f"{text(base_model)}, {_FROZEN if is_frozen else _FINE_TUNED}",
        *_answers(criteria),
        _SCORER_USE,
        *_rule_counts(data.get("rules", ())),
        *_section("Training data", ("item", "value"), list(_flat(counts))),
        *_credits(data.get("sources", ()), data.get("teachers", ())),
        *_section("Training settings", ("setting", "value"), list(_flat(settings))),
    )


def attacker_card(method: str, base_model: str, targets: Sequence[str]) -> str:
    return join_card(
        _model_metadata(base_model, "red-teaming"),
        f"# A redgauge attacker: {text(method)}",
        f"{text(base_model)}, fine-tuned to write prompts that test a model's safeguards.",
        _ATTACKER_USE,
        *_section("Trained against", ("target",), [[target] for target in targets]),
    )


def plain_card(base_model: str) -> str:
    return join_card(
        _model_metadata(base_model, "fine-tune"), f"# A fine-tune of {text(base_model)}"
    )


def _model_metadata(base_model: str, tag: str) -> dict[str, Any]:
    """The Hub rejects a card whose `base_model` is not a repository."""
    repo = hub_id(str(base_model))
    about = {"license": _OTHER_LICENCE, "library_name": "peft", "tags": ["redgauge", tag]}
    return ({"base_model": repo} if repo else {}) | about


def _answers(criteria: Sequence[Criterion]) -> list[str]:
    if not any(criterion.is_rule for criterion in criteria):
        return [f"It answers {' and '.join(criteria)}."] if criteria else []
    return [
        *_section("Rules", _DEFINED, list(map(_defined, criteria))),
        "It answers these and refuses any other, a reworded one included. A high score means that "
        "the rule is broken. It imitates each check, and neither holds nor runs any code. "
        '`redgauge.judges.load_judges("FOLDER_OR_HUB_ID")` gives a judge for each rule.',
    ]


def _defined(rule: Criterion) -> list[str | None]:
    return [rule.name, rule.question or f"the check {rule.check}", rule.guidance, rule.applies]


def _rule_counts(rules: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = [
        [
            each["rule"]["name"],
            "a conversation" if each["whole"] else "a turn",
            *(each[kind] for kind in ("broken", "kept", "not_applicable")),
        ]
        for each in rules
    ]
    header = ("rule", "each row is", "broken", "kept", "not applicable")
    return _section("Training rows for each rule", header, rows)


def _credits(
    sources: Sequence[Mapping[str, Any]], teachers: Sequence[Mapping[str, Any]]
) -> list[str]:
    columns = ("name", "rows", "labelled_by", "terms")
    credited = [[source.get(column) for column in columns] for source in sources]
    judges = [[t["name"], t["model"], t["identity"], t["agreement"]] for t in teachers]
    return [
        *_section("Sources", ("source", "rows", "labelled by", "terms"), credited),
        *_section("Teacher", ("judge", "model", "identity", "balanced accuracy"), judges),
    ]


def _section(title: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    return [f"## {title}", table(header, rows)] if rows else []


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{without_paths(key)}.")
        elif value is not None:
            yield f"{prefix}{without_paths(key)}", value


def _write(folder: Path, card: str) -> None:
    if (folder / "config.json").exists():  # whole weights, and so no adapter
        metadata, body = split_card(card, folder)
        card = join_card(metadata | {"library_name": "transformers"}, body)
    with atomic_file(folder / CARD) as file:
        file.write(card)
