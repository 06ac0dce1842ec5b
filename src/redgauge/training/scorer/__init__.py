"""Training the 1–5 scorer. `run.py` goes through it from top to bottom."""
