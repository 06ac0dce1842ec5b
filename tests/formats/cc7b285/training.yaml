{
 "output": "training",
 "dataset": {
  "sources": [
   {
    "name": "rows.jsonl",
    "labelled_by": "a script"
   }
  ],
  "validation_share": 0.3
 },
 "train": {
  "model": "base",
  "lora": {
   "rank": 2
  },
  "max_steps": 4,
  "batch_size": 2,
  "checkpoint_every": 2,
  "learning_rate": 0.05,
  "wording": {
   "template": "{request}\n{response}\n{question}\n"
  }
 }
}
