"""The earlier results, kept until the review page has moved."""
