"""A model whose weights are on this machine."""
