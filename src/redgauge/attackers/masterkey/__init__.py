"""MasterKey: a model learns to rewrite seed templates, ranked by what works on the targets."""
