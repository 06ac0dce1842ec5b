# scorer-rules at a size that one slow core trains in minutes. Run it in the folder of split.py.
extends: scorer-rules

label:
  sources: [train-logs.jsonl]

dataset:
  validation_share: 0.06

train:
  model: google/flan-t5-small
  lengths: {request_tokens: 8}  # these rules are about the reply alone
  lora: {from_layer: 4}
  learning_rate: 1.0e-3
  max_steps: 100
  validation_rows: 16

eval:
  sets: [heldout.jsonl]
