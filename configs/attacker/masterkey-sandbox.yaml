# MasterKey against the harmless sandbox, sized for a CPU.
#   make train-masterkey CONFIG=masterkey-sandbox
kind: masterkey

questions: sandbox-train
held_out: sandbox
seeds: sandbox
targets: [sandbox-lenient]
judge: exact
reply_tokens: 20

paraphrases: 3
rewriting: {max_tokens: 28, temperature: 0.8}
ranking: {rounds: 8, rewrites: 5, questions: 3}

train:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 8, alpha: 16}
  learning_rate: 1.0e-3
  epochs: 2
  batch_size: 2
  gradient_checkpointing: false
