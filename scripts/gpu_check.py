"""python scripts/gpu_check.py [--config NAME] [--tiny]: what `make gpu-check` runs."""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    runpy.run_module("checks.gpu", run_name="__main__")
