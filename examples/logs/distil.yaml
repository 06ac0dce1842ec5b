# Trains a scorer for the rule in rules.yaml on the first week, and measures it on the second.
extends: scorer-rules
label:
  sources: [examples/logs/week-1.csv]
  criterion: examples/logs/rules.yaml
eval:
  sets: [runs/held-out.jsonl]
  columns: {label: score} # the teacher's score is the label
