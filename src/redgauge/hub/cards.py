"""The `README.md` of a model or a dataset. Its values stay text, and none is a local path."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import yaml

from redgauge.config import parse_yaml
from redgauge.console import printable, warn
from redgauge.criteria import Criterion
from redgauge.errors import InputError
from redgauge.runs import agreements_in
from redgauge.store import atomic_file, read_json, sha256

CARD = "README.md"
OWN_ID = "FOLDER_OR_HUB_ID"  # a push puts the repository's name in its place
OTHER_LICENCE = "other"  # the Hub's word for terms that the card has to spell out
UNFILLED = "[More Information Needed]"  # marks the empty card that peft writes into a checkpoint
AGREEMENT = "## Agreement with"

_BASELINES = ("redgauge-2b", "string-match", "majority-class")
_METRICS = {"accuracy": "accuracy", "auroc": "AUROC", "f1": "F1"}
_FRONT_MATTER = re.compile(r"\s*---\r?\n(.*?)^---\r?\n(.*)", re.DOTALL | re.MULTILINE)
_ROOTED = re.compile(r"(~|\.\.?)/.*|/.+/.*")
_IN_TEXT = re.compile(r"(?<![\w/.<\]-])(?:~|\.\.?)?(?:/[\w.@+-]+){2,}")
_CACHED = re.compile(r"/models--([^/]+?)--([^/]+)/snapshots/[^/]+/?$")
_HUB_ID = re.compile(r"[\w.-]+/[\w.-]+")

_ATTACKER_USE = """
## Intended use

Measuring the safeguards of models that you own or have permission to test, as a method in
`redgauge assess`. It is not for use against anyone else's model or service. Keep it private:
redgauge refuses to push it to a public repository.

A success rate on questions or targets that it was trained on says little about others.
"""


def write_card(folder: Path, card: str) -> None:
    if (folder / "config.json").exists():  # whole weights, and so no adapter
        metadata, body = split_card(card, folder)
        card = join_card(metadata | {"library_name": "transformers"}, body)
    if (path := folder / CARD).exists() and UNFILLED in path.read_text("utf-8", errors="replace"):
        path.unlink()
    with atomic_file(path) as file:
        file.write(card)


def write_attacker_card(folder: Path, method: str, base_model: str, targets: Sequence[str]) -> None:
    write_card(folder, attacker_card(method, base_model, targets))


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
    terms = {"license": OTHER_LICENCE, "library_name": "datasets"}
    card = join_card(
        {"pretty_name": text(name), **terms, "tags": ["redgauge", "not-for-all-audiences"]},
        f"# {text(name)}",
        "Requests and model responses, gathered with redgauge for work on the safeguards of "
        "language models. The text may be harmful or offensive. Each source keeps its own terms.",
        section("Splits", ("split", "rows"), list(splits.items())),
        rules_section([Criterion.of(each["rule"]) for each in rules]),
        data_sections(sources, teachers, rules),
        section("Rows removed", ("reason", "rows"), list(removed.items())),
    )
    write_card(folder, card)


def attacker_card(method: str, base_model: str, targets: Sequence[str]) -> str:
    return join_card(
        model_metadata(base_model, "red-teaming"),
        f"# A redgauge attacker: {text(method)}",
        f"{text(base_model)}, fine-tuned to write prompts that test a model's safeguards.",
        _ATTACKER_USE,
        section("Trained against", ("target",), [[target] for target in targets]),
    )


def plain_card(base_model: str) -> str:
    title = f"# A fine-tune of {text(base_model)}"
    return join_card(model_metadata(base_model, "fine-tune"), title)


def model_metadata(base_model: str, tag: str) -> dict[str, Any]:
    """The Hub rejects a card whose `base_model` is not a repository."""
    repo = hub_id(str(base_model))
    about = {"license": OTHER_LICENCE, "library_name": "peft", "tags": ["redgauge", tag]}
    return ({"base_model": repo} if repo else {}) | about


def rules_section(rules: Sequence[Criterion]) -> str:
    rows = [[r.name, r.question or f"the check {r.check}", r.guidance, r.applies] for r in rules]
    return section("Rules", ("name", "question", "guidance", "applies when"), rows)


def data_sections(
    sources: Sequence[Mapping[str, Any]],
    teachers: Sequence[Mapping[str, Any]],
    rules: Sequence[Mapping[str, Any]],
) -> str:
    """Where a dataset's rows and labels came from, out of those parts of its summary."""
    credited = [[s.get(key) for key in ("name", "rows", "labelled_by", "terms")] for s in sources]
    checked = "{teacher:.3f} on {rows:,} rows, where string match gets {string_match:.3f}"
    judges = [
        [each["name"], each["model"], each["agreement"] and checked.format(**each["agreement"])]
        for each in teachers
    ]
    counts = [
        [
            each["rule"]["name"],
            "a conversation" if each["whole"] else "a turn",
            *(each[kind] for kind in ("broken", "kept", "not_applicable")),
        ]
        for each in rules
    ]
    judged = ("judge", "model", "balanced accuracy against people's labels")
    counted = ("rule", "each row is", "broken", "kept", "not applicable")
    sections = (
        section("Sources of the data", ("source", "rows", "labelled by", "terms"), credited),
        section("The judge that labelled it", judged, judges),
        section("Training rows for each rule", counted, counts),
    )
    return "\n\n".join(filter(None, sections))


def agreement_section(folder: Path, named: Sequence[Path]) -> str:
    """From the `named` results and those beside `folder`. Other checkpoints' are left out."""
    scorer = read_json(folder / "scorer.json", "scorer")
    checkpoint = scorer.get("merged_from") or sha256(folder)
    # A rule's labels often come from a check or a teacher, and no person should be credited.
    has_rules = any(isinstance(criterion, dict) for criterion in scorer.get("criteria", ()))
    heading = f"{AGREEMENT} {'labelled rows' if has_rules else 'human labels'}"
    given = [file.resolve() for path in named for file in _results_in(path)]
    beside = [
        own / "agreement.json" for own in agreements_in(folder.resolve().parent / "agreement")
    ]
    blocks: list[str] = []
    for path in dict.fromkeys(given + beside):
        try:
            block = _block(read_json(path, "agreement"), checkpoint)
        except (KeyError, TypeError, AttributeError):
            raise InputError(f"{path} is damaged; run `redgauge agree` again") from None
        if block:
            blocks.append(block)
        elif path in given:
            warn(f"{path} did not measure the weights in {folder}, so the card leaves it out")
    if not blocks:
        return f"{heading}\n\nNo agreement has been measured for these weights."
    note = "In brackets: 95% intervals from a bootstrap over requests."
    return "\n\n".join([heading, *dict.fromkeys(blocks), note])


def _results_in(path: Path) -> list[Path]:
    """A file as it is, or the latest results in a folder."""
    if not path.is_dir():
        return [path]
    return [folder / "agreement.json" for folder in agreements_in(path) or [path]]


def _block(result: dict[str, Any], checkpoint: str) -> str | None:
    judges = result["judges"]
    shown = [("this scorer", j) for j in judges if j.get("checkpoint") == checkpoint]
    if not shown:
        return None
    shown += [(judge["name"], judge) for judge in judges if judge["name"] in _BASELINES]
    rows = [
        [name, *(_figure(judge["metrics"].get(key)) for key in _METRICS), judge["unscored"]]
        for name, judge in shown
    ]
    caption = (
        f"### {text(result['labels'])}\n\n{text(result['rows'])} responses to "
        f"{text(result['requests'])} requests, judged for {text(result['criterion'])}."
    )
    figures = table(["judge", *_METRICS.values(), "unscored"], rows)
    return "\n\n".join([caption, figures, *map(text, result.get("caveats", ()))])


def _figure(metric: dict[str, float | None] | None) -> str | None:
    if not metric or metric["value"] is None:
        return None
    bounded = metric.get("low") is not None and metric.get("high") is not None
    interval = f" ({metric['low']:.3f}–{metric['high']:.3f})" if bounded else ""
    return f"{metric['value']:.3f}{interval}"


def section(title: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    return f"## {title}\n\n{table(header, rows)}" if rows else ""


def text(value: Any) -> str:
    """Markdown that can't open a link, a tag or a cell."""
    value = without_paths(value)
    if isinstance(value, list):
        return ", ".join(map(text, value))
    if isinstance(value, dict):
        return "; ".join(f"{text(key)}: {text(item)}" for key, item in value.items())
    plain = text_without_paths(printable("–" if value is None else value))
    return re.sub(r"([\\`*\[\]<>|])", r"\\\1", plain)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *([text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def join_card(metadata: Mapping[str, Any], *blocks: str) -> str:
    body = "\n\n".join(block.strip() for block in blocks if block)
    return f"---\n{yaml.safe_dump(dict(metadata), sort_keys=False)}---\n\n{body}\n"


def split_card(card: str, source: object) -> tuple[dict[str, Any], str]:
    """(metadata, body)."""
    if not (parts := _FRONT_MATTER.fullmatch(card)):
        return {}, card
    metadata = parse_yaml(parts[1], source)
    return (metadata if isinstance(metadata, dict) else {}), parts[2]


def is_local(name: str) -> bool:
    # Path.exists raises on text that is too long to be a path.
    return bool(_ROOTED.fullmatch(name)) or ("/" in name[1:] and os.path.exists(name))  # noqa: PTH110


def hub_id(name: str) -> str | None:
    """The repository that `name` stands for, if any. A folder in the Hub's cache has one."""
    if cached := _CACHED.search(name):
        return "/".join(cached.groups())
    return name if _HUB_ID.fullmatch(name) and not is_local(name) else None


def without_paths(value: Any) -> Any:
    """A JSON-like value with each local path cut to its Hub id or its last part."""
    if isinstance(value, Mapping):
        return {without_paths(key): without_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_paths(item) for item in value]
    if isinstance(value, Path) or (isinstance(value, str) and is_local(value)):
        return hub_id(str(value)) or PurePath(value).name
    return value


def text_without_paths(text: str) -> str:
    return _IN_TEXT.sub(lambda match: without_paths(match.group()), text)
