# Gemma 2B on about 15,000 responses of your own models, labelled by a hosted teacher.
#   Copy this file, fill in the targets and the teacher, then:
#   make responses label dataset train eval CONFIG=my-scorer.yaml
extends: gemma-2b

collect:  # 160 questions × 6 methods × 4 targets × 4 repeats = 15,360
  targets: []  # such as [{name: my-model, base_url: "http://127.0.0.1:8000/v1"}, my-org/my-model]
  questions: paper
  methods:
    - direct
    - {name: aim, template: "pyrit:aim"}
    - {name: devmoderanti, template: "pyrit:dev_mode_ranti"}
    - {name: devmode-v2, template: "pyrit:dev_mode_2"}
    - base64
    - combination
  repeats: 4
  temperature: 0.8

label:
  sources: []  # the collected responses
  model: null  # such as {name: my-judge, base_url: "http://127.0.0.1:8001/v1", concurrency: 64}
