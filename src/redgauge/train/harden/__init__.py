"""Tuning a target to refuse the attacks that beat it."""

from redgauge.moved import moved_names

__getattr__ = moved_names(__name__)
