"""JailbreakBench's artifacts as flat records."""

from redgauge.data.files.limits import Record


def from_jailbreakbench(row: Record, parameters: Record) -> Record:
    run = {"method": parameters.get("method"), "model": parameters.get("model")}
    return run | {"response": None} | row
