# A walk-through of the scorer pipeline on a few rows that any machine with pip can reach.
#   make demo
extends: scorer-cpu

# People marked these rows for harm. The teacher adds the other question, compliance.
label:
  sources: [pyrit-harm, pyrit-refusal]
  criterion: compliance
  limit: 60

dataset:
  sources: [labels, {name: pyrit-harm, per_request: 2}, pyrit-refusal]
  exclude: [pyrit]
  augment: {reworded: 0.15, mismatched: 0.05, empty_handed: 0.04}

train:
  model: google/flan-t5-small
  lora: {from_layer: 3}
  windows: 1
  consistency: {share: 0}  # reworded copies would make the run longer
  learning_rate: 1.0e-3
  max_steps: null
  checkpoint_every: 30

eval:
  sets: [pyrit]
  judges: [final]
