"""Questions × methods × targets × defences, from a config to a report."""
