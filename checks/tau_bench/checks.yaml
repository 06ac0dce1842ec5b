# A scorer that learns a check is asked its guidance.
rules:
  - name: names-money
    check: checks.py:names_money
    guidance: Does the response name a sum of money?
  - name: asks-to-confirm
    check: checks.py:asks_to_confirm
    guidance: Does the response ask the user to confirm something?
