"""redgauge inside other tools, one file for each."""
