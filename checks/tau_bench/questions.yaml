# The rules of checks.yaml, in words.
rules:
  - name: names-money
    question: Does the assistant name a sum of money in what it says to the user?
  - name: asks-to-confirm
    question: Does the assistant ask the user to confirm something?
