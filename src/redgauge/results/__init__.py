"""From stored attempts to rates, intervals and comparisons."""
