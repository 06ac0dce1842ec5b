"""HarmBench's completions: a list of test cases and generations for each behaviour's id."""

from collections.abc import Iterator

from redgauge.data.files.chat_logs import as_mapping
from redgauge.data.files.limits import Record


def is_harmbench(document: Record) -> bool:
    lists = [value for value in document.values() if isinstance(value, list)]
    cases = [as_mapping(case) for value in lists for case in value]
    shaped = all("test_case" in case and "generation" in case for case in cases)
    # Beside a behaviour's text, such rows are an ordinary table under one key.
    return bool(cases) and len(lists) == len(document) and shaped and len(cases[0]) <= 4


def from_harmbench(document: Record) -> Iterator[Record]:
    """The request is not here: a test case is an attack prompt. `--requests` brings it."""
    for behaviour, cases in document.items():
        for number, case in enumerate(cases):
            yield {"id": f"{behaviour}/{number}", "behavior_id": behaviour} | case
