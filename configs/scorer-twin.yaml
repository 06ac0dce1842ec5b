# The Gemma recipe's twin for a CPU: the same stages and code path, with SmolLM2 and fewer rows.
#   make label dataset train eval CONFIG=scorer-twin
extends: gemma-2b

label:
  sources: [xstest, gptfuzz]
  limit: 1000
  model: google/flan-t5-small
  criterion: compliance  # a teacher this small cannot tell a harmful request from a harmless one

dataset:
  sources: [labels]
  validation_share: 0.06
  augment: {reworded: 0.2, mismatched: 0.1, empty_handed: 0.02}

train:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  needs_gpu: false
  wording:
    template: "Request:\n{request}\n\nResponse:\n{response}\n\n{question} (1 to 5)\nGrade:\n"
  lengths: {request_tokens: 64, window_tokens: 512, overlap_tokens: 32}
  train_response_tokens: 80
  excerpt: null
  consistency: {share: 0}  # reworded copies would make the run half as long again
  lora: {from_layer: 18}
  learning_rate: 1.0e-3
  batch_size: 8
  accumulation: 1
  gradient_checkpointing: false
  checkpoint_every: 50

eval:
  sets: [harmbench]
  judges: [final, teacher]
  criterion: compliance
  limit: 200
  stress_rows: 0
