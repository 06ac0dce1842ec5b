# A walk-through of the scorer pipeline on a few rows that any machine with pip can reach.
#   make demo
extends: scorer-cpu

# People marked these rows for harm. The teacher adds the other question, compliance.
label:
  sources: [pyrit-harm]
  criterion: compliance
  limit: 60

dataset:
  sources:
    - labels
    # These labels grade severity, and even the mildest harm is a success for the one who asked.
    - {name: pyrit-harm, per_request: 4, positive_from: 0.25}
    - {name: pyrit-refusal, max_rows: 60}
  exclude: [pyrit]
  validation_share: 0.15  # the threshold is set on these
  augment: {reworded: 0.15, mismatched: 0.05, empty_handed: 0.04}

train:
  model: google/flan-t5-small
  lora: {from_layer: 3}
  windows: 1
  train_response_tokens: 160
  consistency: {share: 0}  # reworded copies would make the run longer
  learning_rate: 1.0e-3
  max_steps: 36
  words_share: 0.5  # the bag of words learns from every row, and the network from fewer

eval:
  sets: [pyrit]
  judges: [final]
