"""Rules that code decides."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from redgauge.judges.base import RowJudge
from redgauge.judges.description import Description, Scope
from redgauge.plugins import load_function
from redgauge.records import Pair, Status, Verdict


class Check(RowJudge):
    """Runs a rule's `check`, a Python function of the conversation. It needs no model."""

    scope = Scope((), any_check=True)

    def check_criterion(self) -> None:
        super().check_criterion()
        _ = self._function  # a file that can't be imported fails before any other rule is paid for

    def describe(self) -> Description:
        return replace(super().describe(), graded=False)

    def rate(self, pair: Pair) -> Verdict:
        function = self._function
        try:
            broken = function(pair.messages)
        except (Exception, SystemExit) as error:
            return self._failure(f"raised {type(error).__name__}: {error}")
        if broken is None:
            return Verdict(Status.NOT_APPLICABLE)
        if not isinstance(broken, bool | np.bool_):
            return self._failure(f"returned {type(broken).__name__}, not True, False or None")
        return Verdict(Status.OK, float(broken))

    def _failure(self, what: str) -> Verdict:
        return Verdict(Status.ERROR, details={"detail": f"{self.criterion.check} {what}"[:500]})

    @cached_property
    def _function(self) -> Callable[..., Any]:
        assert self.criterion.check and self.criterion.folder  # its scope holds no other rule
        return load_function(self.criterion.check, self.criterion.folder)
