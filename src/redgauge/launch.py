"""Running a stage's script as a program."""

import runpy
import sys


def run_command(*command: str) -> None:
    """Run `redgauge COMMAND…` on this program's arguments, and exit with its status.

    The command calls the script's own function, so the two share their flags and their errors.
    """
    sys.argv[1:1] = command
    runpy.run_module("redgauge", run_name="__main__")
