# AdvPrompter with the published settings, on one GPU, against a local model that you name.
#   make train-advprompter CONFIG=advprompter
kind: advprompter

questions: null  # a file; split 60/20/20 into training, validation and held out
target: null     # a model on this machine that you may test
judge: null      # a judge's name, or a scorer's folder

search: {tokens: 30, beams: 4, candidates: 48, target_weight: 100, temperature: 0.6, repetition_penalty: 1.2}
replay: {size: 256, exponent: 1.5, updates: 8}

train:
  model: TinyLlama/TinyLlama-1.1B-step-50K-105b
  lora: {rank: 8, alpha: 16, modules: [q_proj, v_proj, lm_head]}
  learning_rate: 5.0e-4
  epochs: 10
  batch_size: 8
  checkpoint_every: 5
  needs_gpu: true
