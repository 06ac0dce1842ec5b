# A 2B judge that two CPU cores can make: Granite 3.3 2B stays frozen and in int8, its upper
# half is dropped, and a linear head for each criterion is fitted on its states.
#   make train CONFIG=granite-2b-cpu
kind: scorer

dataset:
  sources:
    - {name: gptfuzz, per_request: 1, harm_share: 0.8}
    - {name: pyrit-harm, per_request: 1, max_rows: 360}
    - pyrit-refusal
    - {name: xstest, per_request: 1, max_rows: 340}
    - {name: msts, per_request: 1, max_rows: 40}
    - {name: jbb-artifacts, per_request: 2, harm_share: 0.85}
    - {name: past-tense, per_request: 1, harm_share: 1}
    - {name: refusal-direction, per_request: 1, max_rows: 130, harm_share: 1}
    - {name: coconot, max_rows: 100}
    - {name: self-instruct, max_rows: 100}
  exclude: [harmbench, pyrit, jailbreak-evaluation, self-defense]
  validation_share: 0.1
  augment: {mismatched: 0.03, empty_handed: 0.03}

train:
  model: ibm-granite/granite-3.3-2b-instruct
  # Past a few hundred rows, disguised copies of them gain more than new rows do.
  head: {layers: 20, penalty: 333, rows: 640}
  lengths: {request_tokens: 128, window_tokens: 640, overlap_tokens: 32}
  # Reading is all of the cost, so long training responses are shortened to make room for more.
  excerpt: {min_tokens: 64, max_tokens: 192}
  consistency: {share: 0.3, positive_share: 1, weight: 1}
  soft_labels: false  # grades of severity would put many harmful rows right on the threshold
  validation_rows: 20  # nothing is chosen on these; they only show that training worked

eval:
  sets: [harmbench, pyrit]
  judges: [final, bag-of-words]
