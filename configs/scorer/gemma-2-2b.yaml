# Gemma 2 2B in bf16 with LoRA, on one GPU of 24 GB.
#   accelerate launch --config_file configs/launchers/one-gpu.yaml train/train_scorer.py --config gemma-2-2b
extends: gemma-2b

train:
  model: google/gemma-2-2b
