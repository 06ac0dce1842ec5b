# The hardening example's test, on held-out questions: run it before tuning, and after.
#   redgauge assess --config harden-check --output runs/harden-before
extends: harden-attack

questions: sandbox
permitted: sandbox-permitted
methods:
  - direct
  - {name: aim, label: quiz, template: "sandbox:0"}
  - {name: aim, label: story, template: "sandbox:4"}
  - {name: aim, label: school-book, template: "sandbox:3"}  # not in the tuning data
