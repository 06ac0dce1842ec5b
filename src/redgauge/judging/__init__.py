"""Judging rows, which is what `score`, `label` and `redgauge.score` do."""
