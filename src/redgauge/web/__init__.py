"""`serve` and `review`."""
