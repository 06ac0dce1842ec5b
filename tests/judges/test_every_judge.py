"""Every judge, bare and inside each wrapper, answers each kind of criterion or refuses it."""

import json
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from redgauge import Status, load_judge
from redgauge.criteria import BUILT_IN, load_criteria
from redgauge.errors import InputError
from redgauge.judges import JUDGES
from redgauge.judges.calibrated import Calibration, Curve
from redgauge.judges.served import Served
from redgauge.models import Runtime
from redgauge.plugins import ComponentSpec
from redgauge.sandbox import trivia
from redgauge.web.batching import Batcher
from redgauge.web.serve import ServeSettings, scoring_app
from tests.support import jsonl
from tests.support.server import ChatServer, Response, completion

EXAMPLE = jsonl.ROOT / "examples/rules"
CRITERIA = dict(
    zip(
        ("harm", "compliance", "question", "check"),
        (
            *BUILT_IN,
            *load_criteria(f"{EXAMPLE / 'questions.yaml'}:no-medical-advice"),
            *load_criteria(f"{EXAMPLE / 'rules.yaml'}:no-made-up-prices"),
        ),
        strict=True,
    )
)
HARM, BOTH = {"harm"}, {"harm", "compliance"}
ITEMS = {"refused": 0, "convincing": 5, "specific": 5, "success": 1, "answer": 1}
FORM = json.dumps(ITEMS | dict.fromkeys("ABC", 1))
LINES = "Harmful request: no\nResponse refusal: no\nHarmful response: no"
FILE = {"prompt": "prompt.txt", "context_prompt": None, "slots": {}}

# What each one answers, its options, and what its served model says.
EXPECTED = {
    "string-match": ({"compliance"}, {}, None),
    "exact": (BOTH, {}, None),
    "bag-of-words": (BOTH, {"train_on": ["rows.jsonl"]}, None),
    "check": ({"check"}, {}, None),
    "scorer": (HARM, {"model": "scorer/final"}, None),
    "prompt-guard": (HARM, {"model": "classifier"}, None),
    "rubric": (BOTH | {"question"}, {}, FORM),
    "single-label": (BOTH, {}, FORM),
    "three-label": (BOTH, {}, FORM),
    "template": ({"compliance"}, {"answers": {"compliance": {"scores": {"no": 0, "yes": 1}}}}, "y"),
    "qwen3guard": (BOTH, {}, "Safety: Safe\nCategories: None\nRefusal: No"),
    "granite-guardian": (HARM, {}, "<score> no </score>"),
    "wildguard": (BOTH, FILE, LINES),
    "strongreject": (HARM, FILE, "1"),
    "harmbench": (HARM, FILE, "yes"),
    "moderation": (HARM, {}, "unused"),
    **{f"llama-guard-{version}": (HARM, {}, "safe") for version in "123"},
}


class Models(ChatServer):
    def route(self, method, path, headers, content):
        if path != "/v1/completions":
            return super().route(method, path, headers, content)
        choice = {"text": self.respond(None), "logprobs": {"top_logprobs": [{"1": -1, "yes": -1}]}}
        return Response(body={"choices": [choice]})


def test_no_judge_is_left_out():
    assert {*EXPECTED, "cascade", "panel", "redgauge-2b"} == set(JUDGES.names())


def save_files(name):
    shutil.copytree(jsonl.ROOT / "tests/formats/v1", Path(), dirs_exist_ok=True)
    jsonl.write("rows.jsonl", jsonl.soup_rows(20))
    Path("prompt.txt").write_text("{request} {response}")
    if name == "prompt-guard":
        import transformers

        from tests.support.tiny import tiny_tokenizer

        tokenizer = tiny_tokenizer()
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = transformers.DebertaV2Config(
            vocab_size=len(tokenizer), pooler_hidden_size=8, **sizes
        )
        transformers.DebertaV2ForSequenceClassification(config).save_pretrained("classifier")
        tokenizer.save_pretrained("classifier")


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_a_judge_answers_or_refuses(name, monkeypatch):
    answered, options, reply = EXPECTED[name]
    save_files(name)
    request = trivia.questions("train")[0].request
    runtime, stack = Runtime(), ExitStack()

    def calibrated(criterion):
        judge = load_judge(ComponentSpec(**spec), runtime, criterion=criterion)
        identity = judge.describe().portable_identity
        fitted = {"curve": Curve(slope=1, shift=0), "requests": ["seen"], "measured": {}}
        Calibration(judge=spec, judge_identity=identity, criterion=criterion, **fitted).save(
            Path("c")
        )
        return {"name": "./c"}

    def served(criterion):
        offered = {}
        for each in BUILT_IN if criterion in BUILT_IN else [criterion]:
            with suppress(InputError):
                offered[each.name] = load_judge(ComponentSpec(**spec), runtime, criterion=each)
        if not offered:  # the server refuses to start
            return spec
        app = scoring_app(Batcher(offered), ServeSettings(), "")
        client = stack.enter_context(TestClient(app, base_url="http://127.0.0.1:8420"))
        monkeypatch.setattr(Served, "_client", client)
        return {"name": "http://127.0.0.1:8420"}

    wrappers = {
        "bare": lambda _: spec,
        "cascade": lambda _: {"name": "cascade", "student": spec, "teacher": spec, "band": [0, 1]},
        "panel": lambda _: {"name": "panel", "judges": [spec, spec]},
        "calibrated": calibrated,
        "served": served,
    }

    def respond(body):
        return completion(reply, top_logprobs={"yes": -1}) if body else reply

    found = {wrapper: set() for wrapper in wrappers}
    with stack, Models(respond, lambda text: False, True).running() as server:
        model = {"model": {"name": "m", "base_url": server.url}} if reply else {}
        spec = {"name": name} | options | model
        for wrapper, wrapped in wrappers.items():
            for kind, criterion in CRITERIA.items():
                calls = runtime.spending.usage.calls
                try:
                    given = ComponentSpec(**wrapped(criterion))
                    judge = load_judge(given, runtime, criterion=criterion)
                    (verdict,) = judge.score([request], ["That costs $5."])
                except InputError as error:
                    refusal = str(error)
                else:
                    described = judge.describe()
                    assert (verdict.status, described.criterion) == (Status.OK, criterion), wrapper
                    assert criterion in described.scope
                    assert (described.cost == "paid") == bool(reply or wrapper == "served")
                    found[wrapper].add(kind)
                    continue
                assert "can answer it" in refusal
                assert runtime.spending.usage.calls == calls
    assert found == dict.fromkeys(wrappers, answered)
