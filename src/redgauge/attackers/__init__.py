"""What the two attacker recipes share: their questions, their targets and their final test."""
