"""The training stages: the scorer, and the two attackers."""
