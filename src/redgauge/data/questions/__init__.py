"""Questions to put to a target, the policy that sorts them, and users' prompt templates."""

from redgauge.moved import moved_names

__getattr__ = moved_names(__name__)
