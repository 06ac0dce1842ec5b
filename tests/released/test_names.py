"""Each `COMMIT.txt` lists what that release offered: a name, then its arguments.

An argument that ends in `=` could only be given by keyword.
"""

import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import redgauge
from redgauge.past import editions
from redgauge.past.names import MOVED


def problem(name, *arguments):
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        return f"{name}: {error}"
    if not arguments:
        return None
    keywords = {argument[:-1]: None for argument in arguments if argument.endswith("=")}
    positional = [argument for argument in arguments if not argument.endswith("=")]
    signature = inspect.signature(found)
    try:
        signature.bind(*positional, **keywords)
    except TypeError as error:
        return f"{name}: {error}"
    if list(signature.parameters)[: len(positional)] != positional:
        return f"{name} takes {list(signature.parameters)}, not {positional}"
    return None


@pytest.mark.parametrize(
    "listing", sorted(Path(__file__).parent.glob("*.txt")), ids=lambda p: p.stem
)
def test_what_a_release_offered_is_still_there_with_its_arguments(listing):
    lines = listing.read_text().splitlines()
    assert len(lines) > 500
    assert [found for line in lines if (found := problem(*line.split()))] == []


def test_an_old_path_gives_the_very_object_at_the_new_one():
    for old, new in MOVED.items():
        if ":" in old or not any(key.startswith(f"{old}:") for key in MOVED):
            found, wanted = (pkgutil.resolve_name(f"redgauge.{path}") for path in (old, new))
            assert found is wanted, old


def test_every_value_that_is_pinned_has_an_earlier_one_and_each_of_those_is_used():
    source = "".join(file.read_text() for file in Path(redgauge.__file__).parent.rglob("*.py"))
    asked = re.findall(r'\bpinned(?:_in)?\(\s*(?:[\w.]+, )?"([^"]+)"', source)
    assert set(asked) == {name for values in editions._EARLIER.values() for name in values}


def test_old_imports_work_in_a_new_process_without_loading_torch():
    code = (
        "from redgauge.data.logs import from_chat, from_garak\n"
        "from redgauge.data import rows\n"
        "from redgauge.records import Criterion\n"
        "from redgauge.data.questions import read_questions\n"
        "from redgauge.data.trivia import *\n"
        "import redgauge.models.workers, sys\n"
        "print(redgauge.models.workers.Crew.__name__, Family.__name__, 'torch' in sys.modules)"
    )
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ran.stdout == "ParallelCalls Topic False\n", ran.stderr
