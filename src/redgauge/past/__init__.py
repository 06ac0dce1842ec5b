"""All that exists only so that earlier releases' programs, runs and files keep working.

- `names`: old import paths.
- `functions`: functions that were released, and that redgauge itself no longer calls.
- `editions`: the built-in values that a run began with, and keeps. `cold` and `journals` serve it.
- `stored`: earlier shapes of stored files, and their earlier keys.
"""
