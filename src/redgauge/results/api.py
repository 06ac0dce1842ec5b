from redgauge.eval.report import rates  # noqa: F401
