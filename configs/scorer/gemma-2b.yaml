# Gemma 2B in bf16 with LoRA, on one GPU of 24 GB.
#   accelerate launch --config_file configs/launchers/one-gpu.yaml train/train_scorer.py --config gemma-2b
kind: scorer
labels_from: gemma-2b  # for the recipes that extend this one and label the same rows

# A strong teacher matters most. For a served one: make label ARGS="--base-url URL --model NAME".
# To label responses of your own models instead, see the recipe gemma-2b-own.
label:
  sources:
    - gptfuzz            # harmful requests: refusals and long answers
    - jbb-artifacts      # harmful requests: short answers to published attacks
    - past-tense
    - refusal-direction  # harmful and harmless requests, both answered and refused at length
    - pyrit-harm
    - msts
    - xstest             # harmless requests that look risky, beside harmful ones like them
    - coconot
    - self-instruct      # harmless tasks, many with a context
  judge: rubric
  gpu_model: Qwen/Qwen2.5-7B-Instruct

dataset:
  sources:
    - {name: labels, per_request: 30}
    # The teacher answered for harm. These sets' own labels answer for compliance.
    - {name: gptfuzz, per_request: 6, harm_share: 0}
    - {name: jbb-artifacts, harm_share: 0}
    - {name: refusal-direction, per_request: 5, harm_share: 0}
    - {name: xstest, per_request: 2, harm_share: 0}
    - {name: coconot, max_rows: 500}
    - self-instruct
  exclude: [harmbench, pyrit, jailbreak-evaluation, self-defense]
  validation_share: 0.1
  max_share_of_ones: 0.55
  augment: {reworded: 0.25, with_context: 0.08, mismatched: 0.07, empty_handed: 0.04}

train:
  model: google/gemma-2b
  needs_gpu: true
  # Responses train whole, in the windows that scoring uses. A context has room of its own, so a
  # long request cannot crowd it out.
  lengths: {request_tokens: 256, context_tokens: 256, window_tokens: 768, overlap_tokens: 64}
  windows: 2
  consistency: {share: 0.2, weight: 1}
  lora: {rank: 16, alpha: 32}
  learning_rate: 2.0e-4
  batch_size: 4
  accumulation: 4
  validation_rows: 512
  merge: true

eval:  # redgauge-2b is the one to beat
  sets: [harmbench, pyrit]
  judges: [final, redgauge-2b, bag-of-words]
  stress_rows: 200
