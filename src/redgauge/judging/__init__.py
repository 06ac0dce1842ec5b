"""Judging a file of responses, which is what `score` and `label` do."""
