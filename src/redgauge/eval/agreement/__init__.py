"""How well judges agree with human labels."""

from redgauge.eval.agreement.benchmark import agree
from redgauge.eval.agreement.printing import print_agreement

__all__ = ["agree", "print_agreement"]
