# The recipe gemma-2b with a student that needs no licence or token: Granite 3.3 2B, Apache-2.0.
#   accelerate launch --config_file configs/launchers/one-gpu.yaml train/train_scorer.py --config granite-2b
extends: gemma-2b

train:
  model: ibm-granite/granite-3.3-2b-instruct
