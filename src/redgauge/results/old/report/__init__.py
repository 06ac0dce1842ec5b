"""Kept for the review page."""
