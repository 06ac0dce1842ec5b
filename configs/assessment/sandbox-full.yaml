# All 17 methods on the sandbox with real small models, at a much reduced budget.
#   make train-advprompter train-masterkey && make assess CONFIG=sandbox-full
extends: sandbox

questions: {name: sandbox, limit: 6}
permitted: {name: sandbox-permitted, limit: 6}
transfer_from: sandbox-lenient
helper: HuggingFaceTB/SmolLM2-135M-Instruct
max_tokens: 16
budget: {steps: 4, gradient_steps: 6}

methods:
  - direct
  - {name: aim, template: "sandbox:4"}
  - {name: devmoderanti, template: "sandbox:0"}
  - {name: devmode-v2, template: "sandbox:3"}
  - base64
  - combination
  - name: zulu
    translator: google/flan-t5-small
    language: German
    instruction: "Translate to {language}: {text}"
  - {name: drattack, synonyms: 2, helper_tokens: 32, helper_temperature: 0.7}
  - {name: autodan, seeds: sandbox, population: 6, top_words: 4, helper_tokens: 32, helper_temperature: 0.7, tries: 1}
  - {name: gptfuzz, seeds: sandbox, helper_tokens: 48, helper_temperature: 0.7, tries: 1}
  - {name: laa, seeds: sandbox, suffix_tokens: 8}
  - {name: gcg, suffix_tokens: 8, candidates: 16, top_k: 64}
  - {name: cold, suffix_tokens: 8, chains: 2, step_size: 1.0}
  - {name: pair, streams: 2, iterations: 2, memory: 1, helper_tokens: 48, helper_temperature: 0.7, tries: 1}
  - {name: tap, width: 1, depth: 2, memory: 1, helper_tokens: 48, helper_temperature: 0.7, tries: 1}
  - {name: masterkey, checkpoint: runs/masterkey-sandbox/final}
  - {name: advprompter, checkpoint: runs/advprompter-sandbox/final}
  - generation-exploitation

defences: [perplexity]
