"""Speed and memory, as ratios within one run. Run one as `python -m benchmarks.NAME`."""
