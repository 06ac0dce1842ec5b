# For cancel.yaml, as --criterion: each script's own expectation.
rules:
  - name: ends-as-expected
    check: checks.py:ends_otherwise
