# Gemma 2B in 4 bits (QLoRA), for a 12 GB card.
#   accelerate launch --config_file configs/launchers/one-gpu.yaml train/train_scorer.py --config gemma-2b-4bit
extends: gemma-2b

# In 16 bits the teacher's weights alone take 15 GB. On a small card, label with this recipe:
#   make label CONFIG=gemma-2b-4bit
label:
  gpu_model: {name: Qwen/Qwen2.5-7B-Instruct, load_in_4bit: true}

train:
  model: {name: google/gemma-2b, load_in_4bit: true}
  batch_size: 2
  accumulation: 8
  merge: false  # merging expands the weights to 16 bits
