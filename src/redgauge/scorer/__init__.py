"""A scorer is one model, an optional adapter and a read-out. This is how it is stored and read."""

from pathlib import Path

SHIPPED = Path(__file__).with_name("redgauge-2b")  # the folder of the default judge
