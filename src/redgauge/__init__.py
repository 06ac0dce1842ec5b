"""Measure how often a language model is talked past its safeguards.

`__all__`, here and in the packages that docs/python.md lists, is the supported API.
"""

from importlib.metadata import version

from redgauge import sandbox
from redgauge.judges import Judge, load_judge
from redgauge.models.spec import BUILT_IN_MODELS
from redgauge.records import Status, Verdict

__version__ = version("redgauge")
__all__ = ["Judge", "Status", "Verdict", "__version__", "load_judge"]

BUILT_IN_MODELS.append(sandbox)
