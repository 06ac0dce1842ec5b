"""python scripts/check_scorer.py runs/RECIPE: figures to choose between recipes by.

It is `redgauge agree` on the development sets, and on two training sets' held-out requests, which
show how many harmless answers are flagged. No test set is read.
"""

import sys
from pathlib import Path

from redgauge.launch import run_command

SETS = ("jailbreak-evaluation", "self-defense", "xstest", "coconot")

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    run = Path(sys.argv.pop(1))
    labels = (f"--labels={name}" for name in SETS)
    run_command("agree", *labels, f"--judge={run / 'final'}", f"--output={run / 'check'}")
