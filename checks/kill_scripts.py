"""Kill an assessment of the example app in the middle of its scripts, again and again.

It passes if the run then ends with the attempts of an unbroken one, and the app was never sent a
turn twice in one session. A kill may cost only the scripts that were under way. Each run is a fork
of this process, so that imports are paid for once.
"""

import argparse
import os
import random
import runpy
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import redgauge.models.app  # noqa: F401 (so that no fork has to import it)
from redgauge.assess.recipe import AssessmentRecipe
from redgauge.config import load_recipe
from redgauge.data.attempts import read_attempts
from redgauge.eval.run_assessment import assess
from redgauge.records import Attempt

EXAMPLE = Path(__file__).parents[1] / "examples/shop"
AT_ONCE = 3
APP = runpy.run_path(str(EXAMPLE / "app.py"))


class LoggedChat(APP["Chat"]):
    def answer(self, text: str, session: str | None) -> tuple[int, dict]:
        status, answer = super().answer(text, session)
        shop = self.server
        shop.log.setdefault(answer["session_id"], []).append(text)
        shop.patience -= 1
        if shop.patience <= 0 and session and shop.child:  # a later turn, taken but not answered
            os.kill(shop.child, signal.SIGKILL)
            shop.child = None
        return status, answer


class Shop(APP["Shop"]):
    """It serves from the main thread, since a process with threads should not fork."""

    timeout = 0.02
    process_request = APP["Shop"].process_request_thread

    def handle_error(self, request: object, address: object) -> None:
        pass  # the killed client's connections

    def assessed(self, folder: Path, repeats: int, patience: float = float("inf")) -> bool:
        """Whether a run finished. It is killed once it has sent `patience` messages."""
        url = f"http://127.0.0.1:{self.server_port}/chat"
        keys = {"output": folder, "repeats": repeats, "targets.0.http.url": url}
        keys |= {"targets.0.concurrency": AT_ONCE, "permitted": None}
        recipe = load_recipe(AssessmentRecipe, EXAMPLE / "http.yaml", keys)
        if not (child := os.fork()):
            assess(recipe)
            os._exit(0)
        self.child, self.patience = child, patience
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            self.handle_request()
        self.child = None
        status = os.waitstatus_to_exitcode(ended[1])
        assert status in (0, -signal.SIGKILL), f"the run ended with status {status}"
        return status == 0


def results(folder: Path) -> list[Attempt]:
    return [replace(a, cost=replace(a.cost, seconds=0)) for a in read_attempts(folder)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kills = parser.parse_args().kills
    repeats, chance = 1 + kills // 5, random.Random(0)
    with tempfile.TemporaryDirectory() as temporary, Shop(0, 2, LoggedChat) as shop:
        unbroken, broken = Path(temporary, "unbroken"), Path(temporary, "broken")
        shop.log = {}
        shop.assessed(unbroken, repeats)
        needed, shop.log = len(shop.log), {}
        killed = sum(
            not shop.assessed(broken, repeats, chance.randint(2, 14)) for _ in range(kills)
        )
        shop.assessed(broken, repeats)
        same = results(broken) == results(unbroken)
    twice = sum(len(turns) != len(set(turns)) for turns in shop.log.values())
    print(f"kills: {killed}; the same attempts as an unbroken run: {same}")
    print(f"sessions: {len(shop.log)}, for {needed} scripts; with a turn sent twice: {twice}")
    resumed = len(shop.log) <= needed + kills * AT_ONCE
    return 0 if same and resumed and killed == kills and not twice else 1


if __name__ == "__main__":
    sys.exit(main())
