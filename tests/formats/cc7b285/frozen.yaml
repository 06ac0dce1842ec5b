{
 "output": "frozen",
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
  "head": {
   "layers": 1,
   "template": "{request}\n{response}\n",
   "penalty": 3
  }
 }
}
