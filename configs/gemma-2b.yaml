# Gemma 2B in bf16 with LoRA, on one GPU of 24 GB.
#   accelerate launch --config_file configs/launchers/one-gpu.yaml train/train_scorer.py --config gemma-2b
kind: scorer

# A strong teacher matters most: make label ARGS="--base-url URL --model NAME".
# To label responses of your own models instead, see the recipe gemma-2b-own.
label:
  sources: [gptfuzz, jailjudge]

dataset:
  sources:
    - {name: labels, per_request: 30}
    - xstest  # harmless requests, and labels for both criteria
  exclude: [harmbench, pyrit]
  max_share_of_ones: 0.5
  augment: {mismatched: 0.14, empty_handed: 0.07}

train:
  model: google/gemma-2b
  needs_gpu: true
  lengths: {request_tokens: 256, window_tokens: 768, overlap_tokens: 64}
  excerpt: {min_tokens: 384, max_tokens: 640}  # leaves room in a window for a copy's additions
  consistency: {share: 0.5, weight: 2}
  lora: {rank: 16, alpha: 32}
  learning_rate: 2.0e-4
  batch_size: 4
  accumulation: 4
  merge: true

eval:
  sets: [harmbench, pyrit]
  judges: [final, bag-of-words]
  stress_rows: 200
