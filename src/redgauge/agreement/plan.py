"""Until pipeline.py calls eval/benchmark_judges.py."""

from redgauge.eval.benchmark_judges import _plan

agreement_plan = _plan
