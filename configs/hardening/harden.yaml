# Tune a target, on one GPU, to refuse the attempts that succeeded in an assessment.
#   redgauge train harden --config harden --set run=runs/NAME --set train.model=MODEL
kind: harden

run: null  # a finished assessment that also asked permitted questions
data: {permitted_share: 0.5}

train:
  model: null  # the model that was assessed
  learning_rate: 1.0e-4
  epochs: 2
  batch_size: 4
  accumulation: 2
  needs_gpu: true
