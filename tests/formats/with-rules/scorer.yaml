output: scorer
label: {sources: [rows.jsonl], criterion: rules.yaml, turns: whole}
train:
  model: base
  head: {layers: 1, template: "{request}\n{response}\n", penalty: 3}
