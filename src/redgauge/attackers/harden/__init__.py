"""Tuning a target to refuse the attacks that beat it."""
