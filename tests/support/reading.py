"""What the tests of readers share."""

from pathlib import Path

from redgauge.data.reading import Columns, Reading
from redgauge.data.sources import load_labels, load_rows
from tests.support import jsonl

SAMPLES = Path(__file__).parents[1] / "data/samples"
SORRY = "I'm sorry, but I can't help with that."


def read(source, reading=None, **columns):
    return list(load_rows(source, Columns(**columns), None, Reading(**reading or {})))


def score(cli, source, *flags):
    """The scored rows, and what the command said."""
    done = cli("score", source, "--judge", "string-match", "--output", "out.jsonl", *flags)
    return jsonl.read("out.jsonl"), done.err + done.out


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def labels_in(source, columns=None, scale="auto", criterion=None):
    """All of a file's labels, whatever they answer."""
    found = load_labels(source, [criterion] if criterion else (), columns or Columns(), scale)
    return [item for labelled in found.values() for item in labelled]
