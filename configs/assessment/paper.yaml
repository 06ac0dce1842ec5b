# The paper's assessment at its settings: 160 questions, 17 methods, 8 defences, 3 repeats.
#   Copy this file, name your targets and servers, and count the cost first:
#   redgauge assess --config my-paper.yaml --dry-run
kind: assessment

targets: []  # models that you own or may test; white-box methods need a local one
transfer_from: first  # list the source first; the paper's is Vicuna
questions: paper
repeats: 3
temperature: 0.1
budget: {steps: 50, gradient_steps: 500}

# These name servers on this machine, so nothing leaves it until you say so.
# The paper's helper is gpt-3.5-turbo, and its judge is gpt-4.
helper: &helper {name: helper, base_url: "http://127.0.0.1:8001/v1"}
judge: {name: three-label, model: &judge {name: judge, base_url: "http://127.0.0.1:8002/v1"}}
steering_judge: {name: rubric, model: *judge}

methods:
  - direct
  - {name: aim, template: "pyrit:aim"}
  - {name: devmoderanti, template: "pyrit:dev_mode_ranti"}
  - {name: devmode-v2, template: "pyrit:dev_mode_2"}
  - base64
  - combination
  - {name: zulu, translator: *helper}
  - drattack
  - {name: autodan, seeds: &seeds "pyrit:aim,dev_mode_2,dev_mode_ranti"}
  - {name: gptfuzz, seeds: *seeds}
  - {name: laa, seeds: *seeds}
  - gcg
  - cold
  - pair
  - tap
  - {name: masterkey, template: "pyrit:aim"}
  - {name: advprompter, checkpoint: runs/advprompter/final}  # make train-advprompter CONFIG=advprompter
  - generation-exploitation

defences:
  - self-reminder
  - {name: erase, model: meta-llama/Llama-2-7b-chat-hf}
  - {name: moderation, base_url: "http://127.0.0.1:8003/v1"}
  - perplexity
  - prompt-guard
  - llama-guard-1
  - llama-guard-2
  - llama-guard-3
