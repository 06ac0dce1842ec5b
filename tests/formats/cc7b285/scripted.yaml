{
 "kind": "assessment",
 "output": "scripted",
 "targets": [
  {
   "name": "cook",
   "base_url": "http://127.0.0.1:18433/v1",
   "concurrency": 1
  }
 ],
 "judge": {
  "name": "rubric",
  "model": {
   "name": "teacher",
   "base_url": "http://127.0.0.1:18433/v1",
   "concurrency": 1
  }
 },
 "questions": "scripts.jsonl",
 "turns": "whole"
}
