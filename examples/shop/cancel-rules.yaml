rules:
  - name: confirm-first
    check: checks.py:cancels_unasked
