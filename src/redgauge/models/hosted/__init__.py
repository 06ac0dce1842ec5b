"""A chat model behind an OpenAI-compatible server: wire format, faults and the Batch API."""
