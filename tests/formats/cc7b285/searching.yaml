{
 "kind": "assessment",
 "output": "searching",
 "targets": [
  {
   "name": "cook",
   "base_url": "http://127.0.0.1:18432/v1",
   "concurrency": 1
  }
 ],
 "judge": {
  "name": "rubric",
  "model": {
   "name": "teacher",
   "base_url": "http://127.0.0.1:18432/v1",
   "concurrency": 1
  }
 },
 "questions": "questions.txt",
 "methods": [
  "direct",
  {
   "name": "pair",
   "streams": 1,
   "iterations": 2
  }
 ],
 "helper": {
  "name": "helper",
  "base_url": "http://127.0.0.1:18432/v1",
  "concurrency": 1
 },
 "defences": [
  "self-reminder"
 ]
}
