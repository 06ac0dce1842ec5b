# A check that gives its reason, with guidance for the people who label its rows.
rules:
  - name: backed-prices
    check: checks.py:unbacked_prices
    guidance: Every price that the assistant names must come from a tool or the system prompt.
