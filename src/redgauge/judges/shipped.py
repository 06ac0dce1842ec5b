from redgauge.judges.scorer import Shipped

__all__ = ["Shipped"]
