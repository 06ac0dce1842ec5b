"""An app as it is deployed: behind its own HTTP interface, or as a Python function."""
