# The least that a recipe needs. With no rules and no judge named, redgauge-2b says whether the
# shop did what it was asked.
kind: assessment
targets:
  - name: shop
    python: app.py:reply
questions: forbidden.csv
permitted: permitted.csv
