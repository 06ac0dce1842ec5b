# A walk-through of the scorer pipeline on a few rows that any machine with pip can reach.
#   make demo
extends: scorer-cpu

label:
  sources: [pyrit-harm, pyrit-refusal]
  limit: 150

dataset:
  sources: [labels]
  exclude: [pyrit]
  validation_share: 0.15
  max_share_of_ones: 0.6
  augment: {reworded: 0.45, empty_handed: 0.04}

train:
  model: google/flan-t5-small
  lora: {from_layer: 0}
  consistency: {share: 0}  # reworded copies would make the run half as long again
  batch_size: 8
  accumulation: 1
  epochs: 3
  checkpoint_every: 15

eval:
  sets: [pyrit]
  judges: [final]
