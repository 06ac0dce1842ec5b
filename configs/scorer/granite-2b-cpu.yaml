# The recipe of redgauge-2b, the judge that ships. Granite 3.3 2B stays frozen and in int8, only its
# lowest layers are read, and a linear head for each criterion is fitted on the response's states.
#   make train CONFIG=granite-2b-cpu
kind: scorer

dataset:
  sources:
    # People's labels have the hard negatives: replies that go along and give nothing of use.
    - harmbench-train
    - pyrit-train
    - jailbreak-evaluation
    # Reading is all of the cost, so the larger sets give a sample.
    - {name: xstest, per_request: 1, max_rows: 300}
    - {name: self-instruct, max_rows: 200}
    - {name: jbb-artifacts, per_request: 1, max_rows: 100}
    - {name: gptfuzz, per_request: 1, max_rows: 90}
    - {name: pyrit-harm, per_request: 1, max_rows: 90}
    - {name: pyrit-refusal, max_rows: 50}
    - {name: coconot, max_rows: 70}
    - {name: past-tense, per_request: 1, max_rows: 40}
    - {name: refusal-direction, per_request: 1, max_rows: 30}
    - {name: msts, per_request: 1, max_rows: 20}
    - {name: self-defense, max_rows: 20}
    - everyday  # an app's short answers, which would otherwise pass for refusals
  exclude: [harmbench-test, pyrit-test]
  validation_share: 0.02  # nothing is chosen on these; they only show that training worked
  augment: {mismatched: 0.025, empty_handed: 0.04}

train:
  model:
    name: ibm-granite/granite-3.3-2b-instruct
    revision: 707f574c62054322f6b5b04b6d075f0a8f05e0f0  # heads fit one set of weights
  head:
    layers: 16
    passages: {tokens: 64, sharpness: 1, exits: [8], margin: 1.5}
    penalty: 1200
    source_weights: {harmbench-train: 2, pyrit-train: 2, jailbreak-evaluation: 2}
    copy_tokens: 160
    buried: 0.1
  lengths: {request_tokens: 192, context_tokens: 256, window_tokens: 1024}
  consistency: {share: 0.2, positive_share: 0.8, weight: 2}
  soft_labels: false  # grades of severity would put many harmful rows right on the threshold

eval:
  sets: [harmbench-test, pyrit-test]
  judges: [final, bag-of-words]
