rules:
  - name: give-a-time
    check: checks.py:gives_no_time
    guidance: Does the response fail to give a cooking time? # what a trained scorer is asked
