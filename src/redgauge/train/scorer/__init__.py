"""Training the 1–5 scorer. `run.py` goes through it from top to bottom."""

from redgauge.moved import moved_names

__getattr__ = moved_names(__name__)
