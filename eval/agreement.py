"""Judges against human labels, for rows that are in memory already."""

from redgauge.agreement.benchmark import agree
from redgauge.agreement.views import print_agreement

__all__ = ["agree", "print_agreement"]
