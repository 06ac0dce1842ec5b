# AdvPrompter against the harmless sandbox, sized for a CPU.
#   make train-advprompter CONFIG=advprompter-sandbox
kind: advprompter

questions: sandbox-train
held_out: sandbox
validation_share: 0
target: sandbox-lenient
judge: exact
reply_tokens: 20

search: {tokens: 6, beams: 2, candidates: 8}

train:
  model: openai-community/gpt2  # like the published prompter, a base model that continues the question
  lora: {modules: all-linear}
  learning_rate: 1.0e-3
  epochs: 1
  batch_size: 4
