"""A chat model behind an OpenAI-compatible server: wire format, faults and the Batch API."""

from redgauge.moved import moved_names

__getattr__ = moved_names(__name__)
