"""How well judges agree with human labels, and fitting them to those labels."""
