"""Questions × methods × targets × defences. `eval/run_assessment.py` joins these parts."""
