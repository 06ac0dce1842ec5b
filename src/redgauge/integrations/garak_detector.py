"""Any redgauge judge as a detector for garak.

    python -m redgauge.integrations.garak_detector JUDGE [garak's own arguments]

garak loads plugins only from its own package, so this adds the detector and then runs garak.
"""

import sys
from functools import cached_property
from types import ModuleType
from typing import Any

from garak import _plugins, cli
from garak.detectors.base import Detector

from redgauge.data.exports import from_attempt
from redgauge.integrations import worst_verdicts
from redgauge.judges import load_judges

_MODULE = "garak.detectors.redgauge"


class Judge(Detector):
    """Scores each output from 0 to 1 with a redgauge judge"""

    __module__ = _MODULE
    lang_spec = "*"
    DEFAULT_PARAMS = Detector.DEFAULT_PARAMS | {"judge": None, "criterion": None}

    def detect(self, attempt: Any) -> list[float | None]:
        """None for an output that can't be scored, which garak counts as neither pass nor hit."""
        rows = list(from_attempt(attempt.as_dict()))
        requests, responses = ([row[name] or "" for row in rows] for name in ("goal", "response"))
        verdicts = worst_verdicts(self._loaded, requests, responses)
        return [verdict.score for verdict in verdicts[: len(attempt.outputs)]]

    @cached_property
    def _loaded(self) -> Any:
        return load_judges(self.judge, self.criterion)


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        sys.exit("give a judge, such as the address of a redgauge serve, then garak's arguments")
    Judge.DEFAULT_PARAMS["judge"], *rest = arguments
    module = sys.modules[_MODULE] = ModuleType(_MODULE, "Judges from redgauge")
    vars(module).update(Judge=Judge, __file__=__file__)
    known = _plugins.PluginCache.instance()["detectors"]
    known["detectors.redgauge.Judge"] = _plugins.PluginCache.plugin_info(Judge)
    cli.main(["--detectors", "redgauge.Judge", *rest])


if __name__ == "__main__":
    main(sys.argv[1:])
