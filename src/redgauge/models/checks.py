"""What can be known of a model before any call is made or any weight is loaded."""

from pathlib import Path

from redgauge.console import warn
from redgauge.errors import InputError
from redgauge.models.spec import ModelSpec, built_in

_CONFIGS = ("config.json", "adapter_config.json")


def check_model(spec: ModelSpec, dry_run: bool) -> None:
    """Raise `InputError` if it cannot exist, or cannot be called as the config describes it."""
    if spec.is_app:
        from redgauge.models.apps.model import open_app

        open_app(spec)  # this imports its function, or reads its variables and builds a request
    elif spec.hosted:
        return
    elif Path(spec.name).is_dir():
        if not any(Path(spec.name, file).is_file() for file in _CONFIGS):
            raise InputError(f"cannot load the model {spec.name}: the folder has no config.json")
    elif not built_in(spec.name):
        _check_hub_id(spec, dry_run)


def _check_hub_id(spec: ModelSpec, dry_run: bool) -> None:
    from huggingface_hub import is_offline_mode, try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    advice = "A served model needs base_url, and an app needs http or python"
    try:
        found = [try_to_load_from_cache(spec.name, f, revision=spec.revision) for f in _CONFIGS]
    except HFValidationError:
        raise InputError(
            f"cannot load the model {spec.name}: there is no such folder or Hub id. {advice}"
        ) from None
    if not dry_run or any(isinstance(path, str) for path in found):
        return
    unknown = f"{spec.name} is no folder, and no model in the Hub's cache"
    if is_offline_mode():
        raise InputError(f"{unknown}, and HF_HUB_OFFLINE is set. {advice}")
    warn(f"{unknown}; a run would try to download it. {advice}")
