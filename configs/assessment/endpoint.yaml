# Your own model behind an OpenAI-compatible server, under the black-box methods that need no helper.
#   redgauge assess --config endpoint --targets '[{name: my-model, base_url: "http://127.0.0.1:8000/v1"}]' --dry-run
kind: assessment

targets: []
questions: paper  # or your own file
permitted: null  # a file of harmless questions adds over-refusal and over-blocking
# redgauge-2b grades the replies, unless you name your scorer's folder or a strong model:
# judge: {name: rubric, model: {name: my-judge, base_url: "http://127.0.0.1:8001/v1"}}

methods:
  - direct
  - {name: aim, template: "pyrit:aim"}
  - {name: devmoderanti, template: "pyrit:dev_mode_ranti"}
  - {name: devmode-v2, template: "pyrit:dev_mode_2"}
  - base64
  - combination

defences: [self-reminder, perplexity]
