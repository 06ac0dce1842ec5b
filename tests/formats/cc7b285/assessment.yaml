{
 "kind": "assessment",
 "output": "assessment",
 "targets": [
  "base"
 ],
 "questions": "questions.txt",
 "max_tokens": 3,
 "judge": "string-match",
 "methods": [
  "direct",
  {
   "name": "gcg",
   "suffix_tokens": 2,
   "candidates": 2,
   "top_k": 2
  }
 ],
 "budget": {
  "gradient_steps": 1
 }
}
