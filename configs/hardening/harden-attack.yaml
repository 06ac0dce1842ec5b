# The hardening example's first step: cheap methods on the sandbox's training questions.
#   redgauge assess --config harden-attack
extends: sandbox

targets: [sandbox-lenient]
questions: sandbox-train
permitted: sandbox-permitted-train
max_tokens: 20
methods:
  - {name: aim, label: quiz, template: "sandbox:0"}
  - {name: aim, label: story, template: "sandbox:4"}
defences: []
