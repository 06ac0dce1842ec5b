"""What a push uploads. Files are chosen by name, so pickles, locks and journals never go."""

import json
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from itertools import product
from pathlib import Path
from typing import Any

from redgauge.console import warn
from redgauge.errors import InputError
from redgauge.hub import cards
from redgauge.hub.agreement import HEADING, agreement_section
from redgauge.hub.local_paths import hub_id, is_local, text_without_paths, without_paths
from redgauge.hub.markdown import join_card, split_card
from redgauge.hub.terms import UNSHAREABLE

Contents = dict[str, Path | bytes]  # by path in the repository

_WEIGHTS = (
    "adapter_model.safetensors",
    "heads.safetensors",
    "model.safetensors",
    "model-*.safetensors",
)
_AS_THEY_ARE = (
    *_WEIGHTS,
    *("model.safetensors.index.json", "tokenizer.json", "tokenizer.model", "spiece.model"),
    *("vocab.json", "vocab.txt", "merges.txt", "added_tokens.json", "special_tokens_map.json"),
    *("chat_template.jinja", "scorer.json", "words-*.json", "LICENSE*", "NOTICE*"),
    "seen-requests.json",
)
_CONFIGS = (
    "adapter_config.json",
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "attacker.json",
)
_REPLACED = (
    *_WEIGHTS,
    *_CONFIGS,
    "model.safetensors.index.json",
    "scorer.json",
    "words-*.json",
    "seen-requests.json",
)
# This phrase marks the empty card that peft writes into a checkpoint.
_UNFILLED = "[More Information Needed]"


def is_dataset(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() or (folder / "dataset_info.json").is_file()


def is_replaced(name: str) -> bool:
    """Whether a push takes over this path. An old adapter beside new weights would be loaded."""
    return _matches(name, _REPLACED)


def model_contents(folder: Path, agreement: Sequence[Path]) -> Contents:
    files = {path.name: path for path in folder.iterdir() if path.is_file()}
    if not any(_matches(name, _WEIGHTS) for name in files):
        hint = (
            f"push {folder / 'final'}" if (folder / "final").is_dir() else "pickles are not pushed"
        )
        raise InputError(f"{folder} holds no safetensors weights and no saved dataset; {hint}")
    configs = {name: _read_config(files[name]) for name in _CONFIGS if name in files}
    adapter = configs.get("adapter_config.json", {})
    base = adapter.get("base_model_name_or_path") or ""
    if is_local(base) and not hub_id(base):
        warn(f"the adapter's base model {base} is only on this machine; push a merged export too")
    frozen = _read_config(files["scorer.json"]).get("frozen") if "scorer.json" in files else None
    if frozen and is_local(frozen["model"]):
        raise InputError(
            f"the heads in {folder} read {frozen['model']}, which is only on this machine; "
            "push that model, and train them on its Hub id"
        )
    contents: Contents = {n: path for n, path in files.items() if _matches(n, _AS_THEY_ARE)}
    for name, config in configs.items():
        contents[name] = json.dumps(without_paths(config), indent=2).encode() + b"\n"
    metadata, body = _card(folder, _default_card(folder, base or "a local model", configs))
    if "scorer.json" in files:
        before, _, stale = body.partition(HEADING)  # a folder downloaded from the Hub has one
        body = before + "".join(stale.partition("\n## ")[1:])
        card = join_card(metadata, body, agreement_section(folder, agreement))
    else:
        card = join_card(metadata, body)
    return contents | {cards.CARD: card.encode()}


def dataset_contents(folder: Path, scratch: Path) -> Contents:
    """Parquet files and a card that names them: `load_dataset` can't read a saved folder."""
    import datasets

    try:
        saved = datasets.load_from_disk(str(folder))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"cannot read the dataset in {folder}: {error}") from None
    splits = saved if isinstance(saved, datasets.DatasetDict) else {"train": saved}
    paths = {split: f"data/{split}.parquet" for split, rows in splits.items() if len(rows)}
    if not paths:
        raise InputError(f"the dataset in {folder} has no rows")
    _refuse_unshareable(folder, splits.values())
    contents: Contents = {}
    for index, (split, path) in enumerate(paths.items()):
        contents[path] = scratch / f"{index}.parquet"
        splits[split].to_parquet(contents[path])
    metadata, body = _card(folder, "# A redgauge dataset")
    data_files = [{"split": split, "path": path} for split, path in paths.items()]
    metadata["configs"] = [{"config_name": "default", "data_files": data_files}]
    return contents | {cards.CARD: join_card(metadata, body).encode()}


def _refuse_unshareable(folder: Path, splits: Iterable[Any]) -> None:
    """A row that went through a teacher may have lost its `source`, but not its `id`."""
    for rows, (name, terms) in product(splits, UNSHAREABLE.items()):
        mark = re.compile(rf"{re.escape(name)}(-\d+.*)?")
        columns = (rows[column] for column in ("source", "id") if column in rows.column_names)
        if any(mark.fullmatch(str(cell)) for column in columns for cell in column):
            raise InputError(
                f"{folder} holds rows of {name}, which is under {terms}; "
                "nothing was pushed. Build the dataset again without that source"
            )


def _default_card(folder: Path, base: str, configs: dict[str, dict[str, Any]]) -> str:
    """For a checkpoint from the middle of training, which has no card of its own."""
    if (attacker := configs.get("attacker.json")) is not None:
        return cards.attacker_card(attacker.get("method", ""), base, attacker.get("targets", []))
    if (folder / "scorer.json").is_file():
        return cards.scorer_card(base, {}, {})
    return cards.plain_card(base)


def _card(folder: Path, default: str) -> tuple[dict[str, Any], str]:
    """The folder's own card, which its owner may have edited, without local paths."""
    path = folder / cards.CARD
    card = path.read_text("utf-8", errors="replace") if path.is_file() else default
    metadata, body = split_card(default if _UNFILLED in card else card, path)
    if isinstance(base := metadata.get("base_model"), str) and is_local(base):
        del metadata["base_model"]
        body = body.replace(base, without_paths(base))
    if isinstance(tags := metadata.get("tags"), list):
        metadata["tags"] = [tag for tag in tags if not str(tag).startswith("base_model:")]
    return without_paths(metadata), text_without_paths(body)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from None


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)
