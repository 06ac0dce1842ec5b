# A small model plays the shop's customers. A larger one keeps to its brief better.
extends: function.yaml
questions: briefs.jsonl
permitted: null
user: HuggingFaceTB/SmolLM2-360M-Instruct
max_tokens: 48
