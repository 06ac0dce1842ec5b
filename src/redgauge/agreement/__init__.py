"""How well judges agree with human labels."""

from redgauge.agreement.benchmark import agree
from redgauge.agreement.printing import print_agreement

__all__ = ["agree", "print_agreement"]
