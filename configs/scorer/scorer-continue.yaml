# Goes on training an existing scorer on your own labels, such as an export of `redgauge review`.
#   make train CONFIG=scorer-continue ARGS="--model runs/gemma-2b/final"
kind: scorer

dataset:
  sources: [labels.jsonl]
  validation_share: 0.25

train:
  model: runs/gemma-2b/final  # or its Hub id; its wording, windows and adapter's shape are kept
  windows: 2
  learning_rate: 2.0e-4
  epochs: 3
  batch_size: 4
  accumulation: 2
  gradient_checkpointing: false
  cpu_bfloat16: true
  checkpoint_every: 20

eval:
  sets: [jailbreak-evaluation]  # shows whether it has forgotten what it knew
  judges: [final, redgauge-2b]
