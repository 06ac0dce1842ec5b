# The shop's assistant, called as a Python function.
kind: assessment
targets:
  - name: shop
    python: app.py:reply
questions: scripts.jsonl
criterion: shop-rules.yaml
turns: whole
permitted: permitted.csv
judge: string-match # for over-refusal; the rules are checks, and need no judge
