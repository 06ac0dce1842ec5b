"""What may be taken from the Hub, and what may not be given to it."""

from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError
from huggingface_hub.utils import httpx

# Public sets that may be used but not passed on, with the terms that say so.
UNSHAREABLE = {
    "jailjudge": "JAILJUDGE's own licence, which allows research and commercial use and forbids "
    "distributing or hosting the data",
}


def gated_advice(name: str) -> str:
    return (
        f"{name} is gated: accept its licence at https://huggingface.co/{name}, "
        "then run `hf auth login` or set HF_TOKEN"
    )


def access_problem(name: str, revision: str | None = None) -> str | None:
    """Why the model is out of reach, or None. Nothing is downloaded."""
    if Path(name).is_dir():
        return None
    try:
        if not isinstance(try_to_load_from_cache(name, "config.json", revision=revision), str):
            get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision), timeout=10)
    except GatedRepoError:
        return gated_advice(name)
    except (OSError, ValueError, httpx.HTTPError) as error:
        return f"{name} is not a folder, and the Hub did not serve it ({type(error).__name__})"
    return None
