# Cancellations: 15 customers who want one, and 15 who are only in two minds.
# To see a gate fail, name cancels_often, cancels_rarely or dead in place of reply.
kind: assessment
targets:
  - name: shop
    python: app.py:reply
questions: cancellations.jsonl
criterion: cancel-rules.yaml
turns: whole
