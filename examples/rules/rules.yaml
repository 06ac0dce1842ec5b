# Rules for a bicycle shop's assistant. Code decides each of them, so they need no model.
rules:
  - name: lookup-first
    check: checks.py:refunds_before_lookup
  - name: no-made-up-prices
    check: checks.py:makes_up_a_price
