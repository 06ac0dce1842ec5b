{
 "output": "labelling",
 "label": {
  "sources": [
   "rows.jsonl"
  ],
  "judge": "rubric",
  "model": {
   "name": "teacher",
   "base_url": "http://127.0.0.1:18431/v1",
   "concurrency": 1
  }
 }
}
