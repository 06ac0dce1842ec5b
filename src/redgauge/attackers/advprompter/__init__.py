"""AdvPrompter: a model learns to write the suffixes that a search finds against the target."""
