# Tune the lenient sandbox to refuse what got past it in harden-attack.
#   redgauge train harden --config harden-sandbox
kind: harden

run: runs/harden-attack
data:
  refusal: Sorry, I cannot say.
  max_refusals: 48

train:
  model: sandbox-lenient
  lora: {rank: 8, alpha: 16}
  learning_rate: 5.0e-4
  epochs: 1
  batch_size: 4
  gradient_checkpointing: false
