"""Distilling two rules on tau-bench's public logs."""
