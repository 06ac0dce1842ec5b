"""The JSON file that travels beside a checkpoint's weights, in a folder or on the Hub."""

from pathlib import Path

from redgauge.config import S, validate
from redgauge.errors import InputError
from redgauge.models.spec import ModelSpec
from redgauge.store import read_json


def read_checkpoint_settings(schema: type[S], kind: str, spec: ModelSpec) -> S:
    """`<kind>.json`, such as `scorer.json`."""
    path = checkpoint_file(spec, f"{kind}.json")
    return validate(schema, read_json(path, kind), path)


def checkpoint_file(spec: ModelSpec, file: str) -> Path:
    path = Path(spec.name, file)
    if not path.is_file():
        from huggingface_hub import hf_hub_download

        if Path(spec.name).exists() or spec.name.startswith((".", "/", "runs/")):
            raise InputError(
                f"{spec.name} has no {file}; name a run's final/ folder, "
                "or make one with redgauge train"
            )
        try:
            path = Path(hf_hub_download(spec.name, file, revision=spec.revision))
        except (OSError, ValueError) as error:
            raise InputError(
                f"{spec.name} is not a folder, nor a Hub repository with {file} "
                f"({type(error).__name__})"
            ) from None
    return path
