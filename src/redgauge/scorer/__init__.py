"""Numbers read from a local model with no text generated: label logits, verdicts and fluency."""
