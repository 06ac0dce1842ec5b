"""Measure how often a language model is talked past its safeguards.

`__all__`, here and in the packages that docs/python.md lists, is the supported API.
"""

from importlib.metadata import version
from pkgutil import resolve_name
from typing import Any

from redgauge import sandbox
from redgauge.judges import Judge, load_judge
from redgauge.models.spec import BUILT_IN_MODELS
from redgauge.records import Status, Verdict

__version__ = version("redgauge")
__all__ = ["Judge", "Status", "Verdict", "__version__", "load_judge", "rates", "score"]

# These need pandas, which would slow the start of every command.
_ON_FIRST_USE = {"score": "redgauge.judging.api:score", "rates": "redgauge.eval.report:rates"}

BUILT_IN_MODELS.append(sandbox)


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'redgauge' has no attribute {name!r}")
    return resolve_name(_ON_FIRST_USE[name])
