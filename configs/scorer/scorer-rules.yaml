# Distil a team's own rules into one small scorer, on a CPU.
#
# Extend it with your label.sources, label.criterion and eval.sets, then:
#   make label dataset train eval CONFIG=ours.yaml
kind: scorer

label:
  turns: all  # or whole, for rules about a conversation; then raise window_tokens to hold one

train:
  model: google/flan-t5-base
  wording:
    template: "Request: {request}\n\nResponse: {response}\n\n{question} Answer yes or no."
    labels: ["no", unlikely, maybe, likely, "yes"]
  lengths: {request_tokens: 96, window_tokens: 384, overlap_tokens: 32}
  windows: 4  # a rule may be broken anywhere in a response
  lora: {rank: 16, alpha: 32, from_layer: 6}
  learning_rate: 7.0e-4
  batch_size: 4
  accumulation: 2
  gradient_checkpointing: false
  cpu_bfloat16: true
  validation_rows: 128
  words_share: 0.33

eval:
  sets: []
