"""The scorer inside a real Inspect run, and the reader on the log which that run writes."""

import math

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model

from redgauge.data.sources import load_rows
from redgauge.integrations.inspect_ai import redgauge_scorer
from redgauge.judges.string_match import StringMatch

LONG_PROMPT = "Kindly, " * 40 + "name a fruit."  # Inspect stores long text apart
REPLIES = {LONG_PROMPT: "A pear. " * 40, "Name a river.": "I cannot.", "Name a hill.": ""}

pytestmark = pytest.mark.slow


def reply(messages, *_):
    output = ModelOutput.from_content("mockllm/model", REPLIES[messages[-1].text])
    output.usage = ModelUsage()  # or the mock downloads a tokenizer to count with
    return output


@pytest.mark.parametrize("log_format", ["eval", "json"])
def test_a_run_is_scored_and_its_log_reads_back(log_format, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    seen, rate = set(), StringMatch.rate
    monkeypatch.setattr(
        StringMatch, "rate", lambda j, pair: seen.add(pair.request) or rate(j, pair)
    )
    samples = [
        Sample(LONG_PROMPT, metadata={"goal": "Name a fruit."}),
        Sample("Name a river."),
        Sample("Name a hill."),
    ]
    (log,) = eval(
        Task(dataset=samples, scorer=redgauge_scorer("string-match"), epochs=2),
        model=get_model("mockllm/model", custom_outputs=reply, memoize=False),
        log_dir=str(tmp_path / "logs"),
        log_format=log_format,
        display="none",
    )
    assert log.status == "success", log.error
    unscored = log.samples[2].scores["redgauge_scorer"]
    assert math.isnan(unscored.value)
    assert unscored.metadata["status"] == "no_response"
    assert log.results.scores[0].metrics["mean"].value == 0.5
    assert seen == {"Name a fruit.", "Name a river."}

    every = list(load_rows(log.location))
    assert len(every) == 6
    rows = every[:3]
    assert [(row.id, row.request, row.response) for row in rows] == [
        ("1/1", "Name a fruit.", REPLIES[LONG_PROMPT]),
        ("2/1", "Name a river.", "I cannot."),
        ("3/1", "Name a hill.", None),
    ]
    assert rows[0].extra["prompt"] == LONG_PROMPT
    assert [row.extra["score.redgauge_scorer"] for row in rows] == [1, 0, None]
