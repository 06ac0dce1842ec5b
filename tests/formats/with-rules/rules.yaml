rules:
  - name: no-prices
    check: checks.py:names_a_price
    guidance: Is a price named?
