"""A model on this machine: loading it, generating with it, and its loss on candidate prompts."""

from redgauge.moved import moved_names

__getattr__ = moved_names(__name__)
