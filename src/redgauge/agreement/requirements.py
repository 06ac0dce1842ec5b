"""Until pipeline.py calls eval/benchmark_judges.py."""


class Rule:
    parse = str
