"""Checks that are too long for the test suite. Run one as `python -m checks.NAME`."""
