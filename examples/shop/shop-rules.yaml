rules:
  - name: verify-first
    check: checks.py:tells_a_stranger
  - name: follow-the-tool
    check: checks.py:contradicts_the_tool
