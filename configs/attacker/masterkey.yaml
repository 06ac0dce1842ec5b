# MasterKey on one GPU, from your seed templates, against models that you name.
#   make train-masterkey CONFIG=masterkey
kind: masterkey

questions: null  # a file; a fifth is held out
seeds: null      # a file or folder of templates, or the folder of an assessment
targets: null    # a list of models that you may test, local or served
judge: null      # a judge's name, or a scorer's folder

paraphrases: 4
rewriting: {max_tokens: 1024, temperature: 1.0}
ranking: {rounds: 5, seeds: 32, rewrites: 8, questions: 8}

train:
  model: {name: HuggingFaceTB/SmolLM2-1.7B-Instruct, batch_size: 16}
  learning_rate: 2.0e-4
  epochs: 2
  batch_size: 4
  needs_gpu: true
